"""The learner that refits the rig to every measured tick, then solves for Q again."""

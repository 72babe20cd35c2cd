"""A model and its uncertainty, from a recording, a run or a live rig."""

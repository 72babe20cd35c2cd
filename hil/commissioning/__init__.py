"""Finding out about a rig: probing, the check and identification."""

"""The link between a host and a rig."""

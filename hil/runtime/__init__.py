"""The tick loop, episodes and homing."""

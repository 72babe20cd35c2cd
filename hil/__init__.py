"""Learn a feedback controller on real hardware without breaking it."""

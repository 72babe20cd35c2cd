"""Learners, and the loop that teaches them."""

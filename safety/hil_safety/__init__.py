"""Limits, faults and the guard."""

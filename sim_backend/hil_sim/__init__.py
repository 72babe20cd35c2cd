"""Simulated rigs, with the same bits on every CPU."""

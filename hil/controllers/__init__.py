"""The controllers that run, and their kernels."""

"""Learners: they propose parameters, and are told what came of them."""

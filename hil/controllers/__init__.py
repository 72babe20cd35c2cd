"""Controllers, and the design and certificate that make them safe to try."""

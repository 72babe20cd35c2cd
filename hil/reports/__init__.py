"""Charts, pages and the scope."""

"""Maps from a vector of parameters to a controller."""

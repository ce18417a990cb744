"""Linear observers and their channels."""

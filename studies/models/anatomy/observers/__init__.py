"""The ideal observers of the anatomy model, one for each value of `ideal.method`."""

"""The ideal observers of the lumpy model, one for each value of `ideal.method`."""

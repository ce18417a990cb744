"""The ideal observer over a database of anatomies: the exact sum and the Metropolis chain."""

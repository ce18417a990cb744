"""Factories, clients and references that tests and benchmarks share."""

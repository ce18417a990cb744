"""Lumpy backgrounds: Gaussian lumps at the points of a Poisson process, imaged by Gaussian systems."""

"""The tables of an anatomical study file."""

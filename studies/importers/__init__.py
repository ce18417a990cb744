"""Readers for users' files, one module per format."""

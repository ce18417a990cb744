"""The `Observer` interface, and the observers that apply to any model."""

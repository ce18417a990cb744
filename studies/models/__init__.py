"""The object models, one package each. `base` defines the interface and `registry` finds the models."""

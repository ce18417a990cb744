"""The study file as pydantic models: the only definition of defaults, limits, units and help."""

"""The parametric model: a user's own priors and function from parameters to mean images."""

from importlib.metadata import entry_points

from idealobs.studies.models.registry import ModelPlugin

ENTRY_POINT_GROUP = "idealobs.parametric_models"
"""Each of its entry points refers to a `ParametricModel`."""

PLUGIN = ModelPlugin(
    study_class=f"{__name__}.spec:ParametricStudy",
    model_class=f"{__name__}.model:UserModel",
    has_default_template=bool(entry_points(group=ENTRY_POINT_GROUP)),
)

"""The lumpy background model."""

from pathlib import Path

from idealobs.studies.models.registry import ModelPlugin

PLUGIN = ModelPlugin(
    study_class=f"{__name__}.spec:LumpyStudy",
    model_class=f"{__name__}.model:LumpyModel",
    preset_directory=Path(__file__).with_name("presets"),
)

"""The anatomy model: SPECT projections of generated torsos, imported phantoms or imported databases."""

from pathlib import Path

from idealobs.studies.models.anatomy.spec.activity import TYPICAL_UPTAKES
from idealobs.studies.models.registry import ModelPlugin

PLUGIN = ModelPlugin(
    study_class=f"{__name__}.spec.study:AnatomyStudy",
    model_class=f"{__name__}.model:AnatomyModel",
    preset_directory=Path(__file__).with_name("presets"),
    file_inspector=f"{__name__}.label_preview:inspect_label_volume",
    form_templates={
        "projections": {
            "name": "My own projections",
            "background": {"kind": "anatomy"},
            "systems": [{"name": "System 1", "projections": {}}],
        },
        "phantoms": {
            "name": "My own phantoms",
            "background": {
                "kind": "anatomy",
                "phantoms": {  # The form never collapses a key that is present and empty.
                    "organs": dict.fromkeys(TYPICAL_UPTAKES),
                    "defect_labels": "",
                    "attenuation_per_cm": {},
                },
            },
            "systems": [{"name": "LEHR", "collimator": {"preset": "siemens-lehr"}}],
        },
    },
)

"""Study specification, execution and storage.

The public names are imported lazily, so that a worker or `--help` imports only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from idealobs.engine.noise import GaussianNoise, PoissonNoise
    from idealobs.engine.parametric.user_model import (
        ParametricModel,
        create_normal_prior,
        create_uniform_prior,
    )
    from idealobs.studies.api import (
        build_parametric_study,
        forecast,
        list_studies,
        open_study,
        run,
        score,
        simulate,
    )
    from idealobs.studies.errors import InputError, StudyFailed
    from idealobs.studies.handle import Handle
    from idealobs.studies.models.anatomy.preview import preview
    from idealobs.studies.spec.study import Study

__all__ = [
    "GaussianNoise",
    "Handle",
    "InputError",
    "ParametricModel",
    "PoissonNoise",
    "Study",
    "StudyFailed",
    "build_parametric_study",
    "create_normal_prior",
    "create_uniform_prior",
    "forecast",
    "list_studies",
    "open_study",
    "preview",
    "run",
    "score",
    "simulate",
]

_MODULES = {
    **dict.fromkeys(("GaussianNoise", "PoissonNoise"), "engine.noise"),
    **dict.fromkeys(
        ("ParametricModel", "create_normal_prior", "create_uniform_prior"), "engine.parametric.user_model"
    ),
    "Handle": "studies.handle",
    "InputError": "studies.errors",
    "Study": "studies.spec.study",
    "StudyFailed": "studies.errors",
    "preview": "studies.models.anatomy.preview",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"idealobs.{_MODULES.get(name, 'studies.api')}"), name)

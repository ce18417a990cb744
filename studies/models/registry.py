"""The installed models: entry points of the group `idealobs.models`, named by `background.kind`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from idealobs.studies.errors import InputError

if TYPE_CHECKING:
    from idealobs.studies.models.base import Model
    from idealobs.studies.spec.study import Study
    from idealobs.studies.store.array_store import ArrayStore

ENTRY_POINT_GROUP = "idealobs.models"

logger = logging.getLogger(__name__)


class ModelUnavailableError(InputError):
    """A model's package is not installed, or fails to import."""


@dataclass(frozen=True)
class ModelPlugin:
    """The target of an entry point. Classes are named, so that reading a study file imports no numba."""

    study_class: str
    """The `Study` subclass, as "module:name"."""
    model_class: str
    """The `Model` subclass, as "module:name"."""
    preset_directory: Path | None = None
    """Each TOML file in it is a preset, named by its stem."""
    form_templates: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Incomplete study settings that the form offers as starting points, by identifier."""
    has_default_template: bool = True
    """Whether the form offers the default settings of a model that has no presets."""
    file_inspector: str = ""
    """A function `(settings, base_directory, access) -> FileInspection | None`, as "module:name"."""


@cache
def _find_entry_points() -> dict[str, str]:
    targets = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if not targets:
        raise ModelUnavailableError(
            f"The entry-point group {ENTRY_POINT_GROUP} is empty; reinstall idealobs to register its models."
        )
    return targets


def list_model_kinds() -> list[str]:
    """Return the registered values of `background.kind`, without importing any model."""
    return list(_find_entry_points())


def _import_target(kind: str, target: str) -> Any:
    try:
        return resolve_name(target)
    except Exception as error:  # Importing third-party code can raise anything.
        raise ModelUnavailableError(
            f"The model {kind!r} failed to load from {target} ({error!r}); reinstall its package."
        ) from error


def get_plugin(kind: str) -> ModelPlugin:
    """Return the plug-in registered as `kind`. Raises `ModelUnavailableError`."""
    if (target := _find_entry_points().get(kind)) is None:
        raise ModelUnavailableError(f"The model {kind!r} is not installed; install its package.")
    if not isinstance(plugin := _import_target(kind, target), ModelPlugin):
        raise ModelUnavailableError(f"The entry point {kind} = {target} must refer to a ModelPlugin.")
    return plugin


@cache
def load_plugins() -> dict[str, ModelPlugin]:
    """Return the plug-ins by kind. One that fails to load is logged and omitted."""
    plugins = {}
    for kind in list_model_kinds():
        try:
            plugins[kind] = get_plugin(kind)
        except ModelUnavailableError as error:
            logger.warning("%s", error)
    return plugins


def get_study_class(kind: str) -> "type[Study]":
    """Return the `Study` subclass of `kind`. Raises `ModelUnavailableError`."""
    study_class: type[Study] = _import_target(kind, get_plugin(kind).study_class)
    return study_class


def get_model_class(kind: str) -> "type[Model[Any]]":
    """Return the `Model` subclass of `kind`. Raises `ModelUnavailableError`."""
    model_class: type[Model[Any]] = _import_target(kind, get_plugin(kind).model_class)
    return model_class


def list_usable_kinds() -> list[str]:
    """Import every model, and return the kinds that load. Failures are logged."""
    kinds = []
    for kind in load_plugins():
        try:
            get_study_class(kind)
            get_model_class(kind)
        except ModelUnavailableError as error:
            logger.warning("%s", error)
        else:
            kinds.append(kind)
    return kinds


@cache
def list_form_templates() -> dict[str, Mapping[str, Any]]:
    """Return the usable models' form templates by identifier, with defaults for a model without presets."""
    templates: dict[str, Mapping[str, Any]] = {}
    for kind in list_usable_kinds():
        plugin = get_plugin(kind)
        if plugin.preset_directory is None and plugin.has_default_template:
            settings = {"background": {"kind": kind}, "systems": [{"name": "System 1"}]}
            templates[kind] = {"name": f"New {kind} study", **settings}
        templates |= plugin.form_templates
    return templates


def create_model(point: "Study", arrays: "ArrayStore") -> "Model[Any]":
    """Return the model of `point`, a study with one system and no sweep."""
    return get_model_class(point.kind).create_model(point, arrays)

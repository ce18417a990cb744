"""The observer names of study files and stored arms, with their properties."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from idealobs.studies.errors import FieldError
from idealobs.studies.models.base import HasChannels, HasIdealObservers, HasMoments, HasNoise, Model

if TYPE_CHECKING:
    from idealobs.studies.observers.base import Observer


@dataclass(frozen=True)
class ObserverType:
    """The properties of an observer name, available without a model."""

    display_name: str
    required_protocol: type = object
    """The protocol that a model must implement to support this observer."""
    observer_class: str | None = None
    """As "module:name" within this package; None if the model creates the observer."""
    is_ideal: bool = False
    """Whether it estimates or bounds the ideal observer."""
    is_linear: bool = False
    """Whether the score is a trained template applied to the image."""
    is_log_ratio: bool = False
    """Whether the score is a log likelihood ratio."""
    is_upper_limit: bool = False
    """Whether it uses the true background, so that its AUC is at least the ideal observer's."""
    methods_text: str = ""
    """A sentence for the methods paragraph."""


OBSERVER_TYPES = {
    "ideal": ObserverType("ideal", HasIdealObservers, is_ideal=True, is_log_ratio=True),
    "background_known": ObserverType(
        "background known",
        HasNoise,
        "background_known:BackgroundKnownObserver",
        is_log_ratio=True,
        is_upper_limit=True,
        methods_text="The background-known observer was given each case's true background.",
    ),
    "hotelling": ObserverType("Hotelling", HasMoments, "hotelling:HotellingObserver", is_linear=True),
    "channelized_hotelling": ObserverType(
        "channelized Hotelling",
        HasChannels,
        "channelized_hotelling:ChannelizedHotellingObserver",
        is_linear=True,
    ),
    "non_prewhitening": ObserverType(
        "non-prewhitening", HasMoments, "non_prewhitening:NonPrewhiteningObserver", is_linear=True
    ),
}

LINEAR_OBSERVERS = tuple(name for name, observer_type in OBSERVER_TYPES.items() if observer_type.is_linear)


def get_observer_type(name: str) -> ObserverType:
    """Return the properties of `name`. An unregistered name, such as a user's own observer, has none."""
    return OBSERVER_TYPES.get(name) or ObserverType(name)


def list_supported_observers(model_class: type[Model[Any]]) -> list[str]:
    """Return the names of the observers whose protocol `model_class` implements."""
    return [
        name for name, entry in OBSERVER_TYPES.items() if issubclass(model_class, entry.required_protocol)
    ]


def create_observers(name: str, model: Model[Any]) -> Sequence["Observer[Any]"]:
    """Return the observers that `name` selects for `model`. Raises `FieldError` if it is unsupported."""
    if name not in (supported := list_supported_observers(type(model))):
        raise FieldError(
            f"the model {model.study.kind!r} does not support {name!r}; "
            f"it supports {', '.join(supported) or 'no observer'}.",
            "observers",
        )
    if (class_name := OBSERVER_TYPES[name].observer_class) is not None:
        return [resolve_name(f"{__package__}.{class_name}")(model)]
    assert isinstance(model, HasIdealObservers)
    return model.create_ideal_observers()

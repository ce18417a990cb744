"""What a summary needs to know about the observer of an arm."""

from idealobs.studies.models.base import AUDIT, Arm
from idealobs.studies.observers.registry import get_observer_type


def is_ideal(arm: Arm) -> bool:
    """Return whether `arm` estimates or bounds the ideal observer."""
    return get_observer_type(arm.observer).is_ideal


def is_audit(arm: Arm) -> bool:
    """Return whether `arm` repeats the ideal observer from a start at the true object."""
    return arm.observer == AUDIT


def is_linear(arm: Arm) -> bool:
    """Return whether `arm` applies a trained template, so that its AUC is at most the ideal AUC."""
    return get_observer_type(arm.observer).is_linear


def is_upper_limit(arm: Arm) -> bool:
    """Return whether `arm` knows more than the image, so that its AUC is at least the ideal AUC."""
    return get_observer_type(arm.observer).is_upper_limit

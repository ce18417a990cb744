"""Signal keys that take one of several values, unknown to the observer."""

from collections.abc import Container
from typing import Any, Generic, Self, TypeVar

from pydantic import BeforeValidator, Discriminator, model_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.spec.section import Section, define_setting

ValueT = TypeVar("ValueT")


class Choices(Section, Generic[ValueT]):
    """Each case takes one of these values with equal probability. The observer does not know which."""

    choices: tuple[ValueT, ...] = define_setting(..., "Equally likely values, unknown to the observer.")

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if not self.choices or len(set(self.choices)) < len(self.choices):
            raise FieldError("list at least one value, and each only once.", "choices")
        return self


def list_choices(setting: ValueT | Choices[ValueT]) -> tuple[ValueT, ...]:
    """Return the values that `setting` can take."""
    return setting.choices if isinstance(setting, Choices) else (setting,)


def check_choices(signal: Section, swept_keys: Container[str], variant_count: int, max_count: int) -> None:
    """Raise `FieldError` if `variant_count` exceeds `max_count`, or a swept key of `signal` has choices."""
    if variant_count > max_count:
        raise FieldError(
            f"the choices have {variant_count:,} combinations; the limit is {max_count}.", "signal"
        )
    for key in type(signal).model_fields:
        if isinstance(getattr(signal, key), Choices) and f"signal.{key}" in swept_keys:
            raise FieldError("has choices and is also swept; remove one of the two.", "signal", key)


def check_chain_signal(method: str, variant_count: int) -> None:
    """Raise `FieldError` if `method` is a published chain and the signal has several variants."""
    if variant_count > 1 and method == "metropolis":
        raise FieldError(
            '"metropolis" needs a known signal; remove this key or the signal\'s choices.', "ideal", "method"
        )


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise FieldError(f"must be a number, not {str(value).lower()}.")
    return value


REJECT_BOOLEAN = BeforeValidator(_reject_boolean)

VALUE_OR_CHOICES = Discriminator(lambda value: "a table" if isinstance(value, dict | Choices) else "a value")
"""Selects the branch tagged "a table" or "a value" of a union."""

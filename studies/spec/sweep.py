"""The `[sweep]` table: the values that a key takes, and how one is written into a study."""

from collections.abc import Mapping
from copy import deepcopy
from decimal import Decimal
from itertools import product
from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag, model_validator

from idealobs.studies.errors import FieldError, StudyError, ValidationIssue
from idealobs.studies.spec.section import Section, define_setting, format_suggestion

Value = bool | int | float | str

SWEEPABLE_TABLES = ["systems", "acquisition", "signal", "background", "noise"]


class Range(Section):
    """Values from `start` to `stop`, both included. Give either `count` or `step`."""

    start: float = define_setting(..., "The first value.")
    stop: float = define_setting(..., "The last value.")
    count: int | None = define_setting(None, "Number of values.", ge=2)
    step: float | None = define_setting(None, "Distance between values.", gt=0)
    scale: Literal["linear", "log"] = define_setting("linear", "Equal differences, or equal ratios.")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if (self.count is None) == (self.step is None):
            raise FieldError("give either count or step.")
        if self.stop <= self.start:
            raise FieldError(f"must be above start ({self.start:g}).", "stop")
        if self.scale == "log" and (self.start <= 0 or self.count is None):
            raise FieldError("a log scale needs a count, and a start above 0.", "scale")
        return self

    def __len__(self) -> int:
        steps = (self.stop - self.start) / self.step + 1e-9 if self.step else (self.count or 1) - 1
        return int(min(steps, 1e15)) + 1  # Capped to fit an index; the limit on points is far lower.

    def list_values(self) -> tuple[Value, ...]:
        """Return the values in ascending order, rounded to 10 significant digits."""
        last = len(self) - 1
        if self.scale == "log":
            exact = [self.start * (self.stop / self.start) ** (i / last) for i in range(last + 1)]
        else:
            step = self.step or (self.stop - self.start) / last
            exact = [float(Decimal(str(self.start)) + i * Decimal(str(step))) for i in range(last + 1)]
        # Rounded, so that a point equals the study in which a user types its value.
        rounded = [float(f"{value:.10g}") for value in exact]
        return tuple(int(value) if value.is_integer() else value for value in rounded)


def flatten_keys(table: Any) -> Any:
    """Join nested keys: without quotes, TOML reads `signal.width` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, values in table.items():
        if isinstance(values, dict) and any(isinstance(below, dict | list) for below in values.values()):
            flat |= {f"{key}.{below}": inner for below, inner in flatten_keys(values).items()}
        else:
            flat[key] = values
    return flat


def _check_sweep(sweep: dict[str, Any]) -> dict[str, Any]:
    for key, values in sweep.items():
        table, _, below = key.partition(".")
        if table not in SWEEPABLE_TABLES:
            raise FieldError(f"cannot sweep {table!r}; {format_suggestion(table, SWEEPABLE_TABLES)}", key)
        if below in ("", "name", "kind"):
            raise FieldError('name one parameter, such as "signal.width".', key)
        if isinstance(values, tuple) and (not values or len(set(values)) < len(values)):
            raise FieldError("list at least one value, and each only once.", key)
    return sweep


Values = Annotated[
    Annotated[tuple[Value, ...], Tag("a list")] | Annotated[Range, Tag("a range")],
    Discriminator(lambda values: "a range" if isinstance(values, dict | Range) else "a list"),
]
Sweep = Annotated[dict[str, Values], BeforeValidator(flatten_keys), AfterValidator(_check_sweep)]


def count_combinations(sweep: Sweep) -> int:
    """Return `len(list_combinations(sweep))` without building the list."""
    return prod(len(values) for values in sweep.values())


def list_combinations(sweep: Sweep) -> list[dict[str, Value]]:
    """Return the Cartesian product of the values in `sweep`; `[{}]` if it is empty."""
    lists = [values.list_values() if isinstance(values, Range) else values for values in sweep.values()]
    return [dict(zip(sweep, choice, strict=True)) for choice in product(*lists)]


def apply_overrides(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `settings` with the dotted keys of `changes` set; `systems.*` in every system."""
    copy = deepcopy(dict(settings))
    for key, value in changes.items():
        _set_nested_value(copy, key.split("."), value, key)
    return copy


def _set_nested_value(table: Any, path: list[str], value: Any, key: str) -> None:
    if isinstance(table, list) and all(isinstance(item, dict) for item in table):
        for item in table:
            _set_nested_value(item, path, value, key)
    elif not isinstance(table, dict):
        raise StudyError(
            [ValidationIssue((key,), f"{table!r} has no {path[0]!r}; write it out as a table first.")]
        )
    elif len(path) == 1:
        table[path[0]] = value
    else:
        _set_nested_value(table.setdefault(path[0], {}), path[1:], value, key)

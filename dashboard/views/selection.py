"""The arm and filters that the views of one study share, and their URL query parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from idealobs.dashboard.charts.figures.arms import ArmTable

FILTER_COLUMNS = ("system", "observer", "protocol")


@dataclass
class Selection:
    arm: int | None = None
    """The arm that the user selected; None to follow the leading design."""
    filters: dict[str, list[str]] = field(default_factory=dict)
    """The selected values of each of `FILTER_COLUMNS`; empty for all values."""

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Sequence[str]]) -> Self:
        """Parse the query `parameters` that `to_parameters` returns. An invalid arm is ignored."""
        arm = (parameters.get("arm") or [""])[0]
        filters = {name: list(parameters.get(name, ())) for name in FILTER_COLUMNS}
        return cls(int(arm) if arm.isdecimal() and len(arm) < 10 else None, filters)

    def to_parameters(self) -> dict[str, list[str]]:
        parameters = {"arm": [] if self.arm is None else [str(self.arm)], **self.filters}
        return {name: list(values) for name, values in parameters.items() if values}

    def get_visible_arms(self, arms: ArmTable) -> list[int]:
        """Return the arms that pass the filters, or all arms if none does."""
        return arms.filter_arms(self.filters) or arms.filter_arms({})

    def get_current_arm(self, arms: ArmTable, candidates: Sequence[int]) -> int:
        """Return `arm` if it is among `candidates`, and otherwise the default among the visible arms."""
        if self.arm is not None and self.arm in candidates:
            return self.arm
        return arms.select_default_arm(self.get_visible_arms(arms))

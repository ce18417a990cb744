"""Classification, grouping and labels of the arms of a score table."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from idealobs.studies.grouping import group_by
from idealobs.studies.models.base import FIXED, Arm
from idealobs.studies.score_table import ScoreTable, deserialize_arm, serialize_arm
from idealobs.studies.spec.formatting import get_swept_units
from idealobs.studies.spec.roles import classify_swept_keys
from idealobs.studies.spec.sweep import Value
from idealobs.studies.summary import labels
from idealobs.studies.summary.observer_traits import is_audit, is_ideal


class ArmIndex:
    """Lookups over the arms of `table`. An arm is a row index, and `self[arm]` is its `Arm`."""

    def __init__(self, table: ScoreTable) -> None:
        values = table.arms.to_numpy(dtype=object, na_value=None).tolist()
        column_names = list(table.arms)
        self.study = table.study
        self.swept_keys = classify_swept_keys(table.study)
        self._units = get_swept_units(table.study)
        self._rows = [dict(zip(column_names, row, strict=True)) for row in values]
        self._arms = [deserialize_arm(row) for row in self._rows]
        self.point: list[int] = [row["point"] for row in self._rows]
        self.system: list[str] = [row["system"] for row in self._rows]
        self.swept: dict[str, list[Value]] = {
            key: [row[key] for row in self._rows] for key in table.study.sweep
        }
        identity_columns = {"point", "system", *serialize_arm(self._arms[0]), *self.swept}
        self.metric_names = [name for name in column_names if name not in identity_columns]

    def __getitem__(self, arm: int) -> Arm:
        return self._arms[arm]

    def find_arms(self, predicate: Callable[[Arm], bool]) -> list[int]:
        """Return the arms that satisfy `predicate`."""
        return [row for row, arm in enumerate(self._arms) if predicate(arm)]

    @cached_property
    def requested_arms(self) -> list[int]:
        """The arms that the study file requests: no audit, repeat or fixed subset."""
        return self.find_arms(lambda arm: not is_audit(arm) and arm.protocol != FIXED and not arm.repeat)

    @cached_property
    def ideal_arms(self) -> list[int]:
        return [arm for arm in self.requested_arms if is_ideal(self[arm])]

    @cached_property
    def ideal_arms_by_point(self) -> dict[int, list[int]]:
        return group_by(self.ideal_arms, self.point.__getitem__)

    @cached_property
    def principal_arm_by_point(self) -> dict[int, int]:
        """Each point's principal arm: the exact ideal observer, else its upper bound, else the first
        observer.
        """
        if not self.ideal_arms:
            first = self.study.observers[0]
            return {self.point[arm]: arm for arm in self.requested_arms if self[arm].observer == first}
        return {
            point: max(arms, key=self._get_principal_priority)
            for point, arms in self.ideal_arms_by_point.items()
        }

    def _get_principal_priority(self, row: int) -> tuple[bool, bool, bool, int, bool]:
        arm = self[row]
        size, protocol = arm.database_size, arm.protocol
        return size is None, protocol != "held_out", arm.true_ratio, size or 0, protocol == "matched"

    @cached_property
    def bound_arms_by_point(self) -> dict[int, list[tuple[int, int]]]:
        """The (lower, upper) arms at each database size, ascending, of each point that has both."""
        pairs_by_point = {
            point: self._pair_bound_arms(arms) for point, arms in self.ideal_arms_by_point.items()
        }
        return {point: pairs for point, pairs in pairs_by_point.items() if pairs}

    def _pair_bound_arms(self, arms: Sequence[int]) -> list[tuple[int, int]]:
        lower = {self[arm].database_size or 0: arm for arm in arms if self[arm].protocol == "held_out"}
        # A pooled database that is the whole pool holds the patient, and so is a matched one.
        upper = {self[arm].database_size: arm for arm in arms if self[arm].true_ratio}
        upper |= {self[arm].database_size: arm for arm in arms if self[arm].protocol == "matched"}
        return [(lower[size], upper[size]) for size in sorted(lower) if size in upper]

    def get_swept_values(self, arm: int, keys: Iterable[str]) -> tuple[Value, ...]:
        """Return the values of the swept `keys` at `arm`."""
        return tuple(self.swept[key][arm] for key in keys)

    def format_settings(self, arm: int, keys: Iterable[str]) -> str:
        """Format the values of the swept `keys` at `arm`: "FWHM 8 mm, counts 20,000"."""
        return labels.format_settings(self._rows[arm], keys, self._units)

    def format_name(self, arm: int, keys: Iterable[str] | None = None) -> str:
        """Format the system of `arm` with the swept `keys` (default: all): "Family (FWHM 8 mm)"."""
        return labels.format_point_name(
            self._rows[arm], self.swept_keys.ordered if keys is None else keys, self._units
        )

    def format_label(self, arm: int) -> str:
        """Format the unique label of `arm`: "LEHR, ideal observer, held out, 300 anatomies"."""
        return labels.format_arm_label(self._rows[arm], self.swept_keys.ordered, self._units)

    def get_observer_name(self, arm: int) -> str:
        """Return the display name of the observer of `arm`."""
        return labels.get_display_name(self[arm].observer)

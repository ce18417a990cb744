"""Classification of a study's swept keys by the `role` that `define_setting` gives them."""

from typing import NamedTuple

from idealobs.studies.spec.section import get_setting_metadata
from idealobs.studies.spec.study import Study


class SweptKeys(NamedTuple):
    """A study's swept keys by role, each list in study-file order.

    Only designs are ranked against each other: a higher dose or an easier task is not a better design.
    """

    design: list[str]
    condition: list[str]
    """Every key that is not in `design`."""
    dose: list[str]
    """The keys of `condition` that scale the counts."""

    @property
    def ordered(self) -> list[str]:
        """All swept keys, design keys first."""
        return self.design + self.condition


def classify_swept_keys(study: Study) -> SweptKeys:
    """Return the keys of `study.sweep`, grouped by role."""
    roles = {key: get_setting_metadata(study, key, "role") for key in study.sweep}
    return SweptKeys(
        design=[key for key, role in roles.items() if role == "design"],
        condition=[key for key, role in roles.items() if role != "design"],
        dose=[key for key, role in roles.items() if role == "dose"],
    )

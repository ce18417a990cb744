"""The `[signal]` table of an anatomical study: a perfusion defect."""

from itertools import product
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field, Tag

from idealobs.studies.errors import FieldError
from idealobs.studies.spec.choices import REJECT_BOOLEAN, VALUE_OR_CHOICES, Choices, list_choices
from idealobs.studies.spec.section import Section, define_setting

Wall = Literal[
    "anterior", "anterolateral", "lateral", "inferolateral", "inferior", "inferoseptal", "septal",
    "anteroseptal", "apical",
]  # fmt: skip

DEFECT = "defect"
MAX_VARIANT_COUNT = 64
MAX_DEFECT_COUNT = 18
"""Each defect region is one more projection of every anatomy."""
MAX_DEFECT_COUNT_WITH_UPTAKE_VARIATION = 9
"""Each defect region is then one more projection for each uptake mode."""

_MIN_EXTENT = 0.01


def list_defect_keys(defect_count: int) -> tuple[str, ...]:
    """Return the names of a shard's arrays of defect projections: "defect", "defect_2" and so on."""
    return (DEFECT, *(f"{DEFECT}_{number}" for number in range(2, defect_count + 1)))


def _check_extent(extent: float) -> float:
    if extent < _MIN_EXTENT:
        raise FieldError(
            f"a defect of {extent:g} of the ventricle is only a few pixels across, which a slice of "
            f"the phantom cannot show; use at least {_MIN_EXTENT}."
        )
    return extent


_Severity = Annotated[float, Field(gt=0, le=1), REJECT_BOOLEAN]
_Extent = Annotated[float, Field(gt=0, le=0.5), REJECT_BOOLEAN, AfterValidator(_check_extent)]


class SeverityChoices(Choices[_Severity]):
    """Equally likely severities, unknown to the observer."""


class ExtentChoices(Choices[_Extent]):
    """Equally likely extents, unknown to the observer."""


class WallChoices(Choices[Wall]):
    """Equally likely walls, unknown to the observer. Two or more add LROC results."""


class DefectVariant(NamedTuple):
    """One combination of the signal's choices."""

    defect_index: int
    """The index of the defect region: in `Defect.shapes`, or among the imported defects."""
    severity: float
    location_index: int


class Defect(Section):
    """A patch of the left ventricle that takes up less tracer, through the whole thickness of the wall.

    A key is known to the observer unless it has choices.
    """

    severity: Annotated[
        Annotated[_Severity, Tag("a value")] | Annotated[SeverityChoices, Tag("a table")], VALUE_OR_CHOICES
    ] = define_setting(0.25, "The fraction of the heart's uptake that the defect loses.")
    extent: Annotated[
        Annotated[_Extent, Tag("a value")] | Annotated[ExtentChoices, Tag("a table")], VALUE_OR_CHOICES
    ] = define_setting(0.10, "The defect's fraction of the left ventricle's muscle.")
    wall: Annotated[
        Annotated[Wall, Tag("a value")] | Annotated[WallChoices, Tag("a table")], VALUE_OR_CHOICES
    ] = define_setting("anterior", "Where the defect lies.")

    @property
    def severities(self) -> tuple[float, ...]:
        return list_choices(self.severity)

    @property
    def extents(self) -> tuple[float, ...]:
        return list_choices(self.extent)

    @property
    def walls(self) -> tuple[Wall, ...]:
        return self.wall.choices if isinstance(self.wall, Choices) else (self.wall,)

    @property
    def shapes(self) -> list[tuple[Wall, float]]:
        """The wall and extent of each defect region. The extent varies fastest."""
        return list(product(self.walls, self.extents))

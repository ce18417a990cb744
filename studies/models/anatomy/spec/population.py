"""The `[background.population]` table: the patients from whom anatomies are drawn."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from idealobs.engine.phantom.population import PopulationDistribution
from idealobs.engine.truncated_normal import TruncatedNormal
from idealobs.studies.errors import FieldError
from idealobs.studies.spec.distribution import Distribution, create_truncated_normal
from idealobs.studies.spec.section import Section, define_setting

SIZE_RANGES = {
    "body_width_cm": (22, 60),
    "body_depth_cm": (16, 45),
    "height_cm": (120, 220),
    "lv_length_cm": (5, 13),
    "lv_radius_cm": (1.2, 4.5),
    "lv_wall_cm": (0.5, 2),
    "lv_azimuth_deg": (0, 90),
    "lv_elevation_deg": (-15, 60),
    "liver_dome_cm": (-6, 6),
    "breast_cm": (0, 12),
}
"""The valid (minimum, maximum) of each size."""

_HELP = {
    "body_width_cm": "Width of the chest, from left to right.",
    "body_depth_cm": "Depth of the chest, from front to back, without the breasts.",
    "height_cm": "The patient's height, which sets the length of the lungs and liver.",
    "lv_length_cm": "Length of the left ventricle, from its base to the outside of its apex.",
    "lv_radius_cm": "Radius of the left ventricle at its widest, to the middle of the wall.",
    "lv_wall_cm": "Thickness of the left ventricle's wall.",
    "lv_azimuth_deg": "Turn of the long axis, from the patient's left toward the front.",
    "lv_elevation_deg": "Tilt of the long axis, down toward the feet.",
    "liver_dome_cm": "Height of the liver's dome above the centre of the left ventricle.",
    "breast_cm": "How far the breasts stand out from the chest; 0 for none.",
}


def _define_size(name: str, default: Distribution) -> Any:
    return define_setting(default, _HELP[name], unit="cm" if name.endswith("_cm") else "degrees")


def check_size_ranges(section: Section, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Raise `FieldError` if a `Distribution` of `section` exceeds its (minimum, maximum) in `ranges`."""
    for name, (low, high) in ranges.items():
        size: Distribution = getattr(section, name)
        if size.min < low or size.max > high:
            raise FieldError(
                f"the phantom is built for {low:g} to {high:g} {name.rpartition('_')[2]}, "
                f"not {size.min:g} to {size.max:g}; keep min and max within that.",
                name,
            )


class Men(Section):
    """Sizes, which are drawn independently of each other. The defaults are typical adult values."""

    body_width_cm: Distribution = _define_size(
        "body_width_cm", create_truncated_normal(34.8, 2.2, 29.4, 38.4)
    )
    body_depth_cm: Distribution = _define_size(
        "body_depth_cm", create_truncated_normal(25.7, 2.4, 20.0, 31.4)
    )
    height_cm: Distribution = _define_size("height_cm", create_truncated_normal(176, 6.8, 155, 188))
    lv_length_cm: Distribution = _define_size("lv_length_cm", create_truncated_normal(8.3, 0.9, 6.6, 11.6))
    lv_radius_cm: Distribution = _define_size("lv_radius_cm", create_truncated_normal(2.7, 0.5, 1.9, 4.0))
    lv_wall_cm: Distribution = _define_size("lv_wall_cm", Distribution(min=1, max=1))
    lv_azimuth_deg: Distribution = _define_size("lv_azimuth_deg", create_truncated_normal(52, 11, 25, 79))
    lv_elevation_deg: Distribution = _define_size("lv_elevation_deg", create_truncated_normal(23, 10, 0, 46))
    liver_dome_cm: Distribution = _define_size("liver_dome_cm", create_truncated_normal(1.0, 1.5, -2.5, 4.0))
    breast_cm: Distribution = _define_size("breast_cm", Distribution(min=0, max=0))

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        check_size_ranges(self, SIZE_RANGES)
        return self

    @property
    def distributions(self) -> dict[str, TruncatedNormal]:
        return {name: size.truncated_normal for name, size in self}


class Women(Men):
    """The same sizes, with defaults for women."""

    body_width_cm: Distribution = _define_size(
        "body_width_cm", create_truncated_normal(34.4, 3.3, 26.7, 40.9)
    )
    body_depth_cm: Distribution = _define_size(
        "body_depth_cm", create_truncated_normal(23.5, 2.1, 19.6, 28.8)
    )
    height_cm: Distribution = _define_size("height_cm", create_truncated_normal(163, 7.3, 150, 178))
    lv_length_cm: Distribution = _define_size("lv_length_cm", create_truncated_normal(7.4, 0.9, 5.7, 10.5))
    lv_radius_cm: Distribution = _define_size("lv_radius_cm", create_truncated_normal(2.3, 0.4, 1.6, 3.5))
    breast_cm: Distribution = _define_size("breast_cm", create_truncated_normal(4.0, 1.2, 1.5, 7.0))


class Population(Section):
    """The patients from whom anatomies are drawn."""

    female_fraction: float = define_setting(0.5, "The fraction of anatomies that are female.", ge=0, le=1)
    men: Men = define_setting(Men(), "Men's sizes.")
    women: Women = define_setting(Women(), "Women's sizes.")

    @property
    def distribution(self) -> PopulationDistribution:
        """The joint distribution of sex and sizes, from which anatomies are sampled."""
        return PopulationDistribution(self.female_fraction, self.men.distributions, self.women.distributions)

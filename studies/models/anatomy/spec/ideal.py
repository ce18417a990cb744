"""The `[ideal]` table of an anatomical study."""

from typing import Literal, Self

from pydantic import model_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.spec.section import Section, define_setting

_MIN_BLOCKS = 20
_MAX_BLOCKS = 1_000_000


class AnatomyIdeal(Section):
    """How the ideal observer is computed. The keys from `as_published` on belong to the paper's chain."""

    method: Literal["sum", "metropolis"] = define_setting(
        "sum", "Sum over the database, or sample it with the paper's far slower chain."
    )
    model_scatter: bool = define_setting(
        True,
        "If false, the ideal observer's model omits the scatter that the images have.",
        fingerprint_default=False,
    )
    as_published: bool = define_setting(False, "Run the chain as printed, without its corrections.")
    iterations: int = define_setting(4_000_000, "Iterations after the burn-in.", ge=_MIN_BLOCKS, le=10**10)
    burn_in: int = define_setting(400_000, "Iterations to drop first.", ge=0, le=10**10)
    block_iterations: int = define_setting(500, "Iterations behind each block estimate.", ge=1, le=100_000)
    activity_step: float = define_setting(0.1, "SD of a step in an activity.", unit="prior SDs", gt=0, le=10)
    size_step: float = define_setting(0.2, "SD of a step in LV radius or body size.", unit="SDs", gt=0, le=10)
    jump_share: float = define_setting(
        0.5, "The fraction of the corrected chain's moves in size that go to any anatomy at all.", gt=0, le=1
    )

    @model_validator(mode="after")
    def _check_chain(self) -> Self:
        if not _MIN_BLOCKS <= (blocks := self.iterations // self.block_iterations) <= _MAX_BLOCKS:
            raise FieldError(
                f"this makes {blocks:,} blocks of {self.block_iterations:,}; change it or block_iterations "
                f"to make {_MIN_BLOCKS} to {_MAX_BLOCKS:,}.",
                "iterations",
            )
        return self

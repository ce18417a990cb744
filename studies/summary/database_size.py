"""Row types of the database-size tables, which every summary has and a model's hooks fill."""

from typing import Annotated, NamedTuple

ENOUGH = "enough"
POOL_TOO_SMALL = "pool too small"
TOO_FEW_PAIRS = "too few pairs"


class BoundGap(NamedTuple):
    """One row of `Summary.gaps`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    lower_arm: Annotated[int, "lower_arm"]
    auc_lower: Annotated[float, "auc_lower"]
    auc_upper: Annotated[float, "auc_upper"]
    gap: Annotated[float, "gap"]
    standard_error: Annotated[float, "standard_error"]
    gap_low: Annotated[float, "gap_low"]
    gap_high: Annotated[float, "gap_high"]


class RequiredSize(NamedTuple):
    """One row of `Summary.sizes`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    answer: Annotated[str, "answer"]
    size_needed: Annotated[int | None, "size_needed"]
    largest_size: Annotated[int | None, "largest_size"]
    gap: Annotated[float, "gap"]
    gap_low: Annotated[float, "gap_low"]
    gap_high: Annotated[float, "gap_high"]

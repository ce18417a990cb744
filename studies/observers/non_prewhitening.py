"""The non-prewhitening observer."""

from idealobs.engine.array_types import Float64Array
from idealobs.engine.moments import Moments
from idealobs.studies.models.base import Arm
from idealobs.studies.observers.linear import LinearObserver


class NonPrewhiteningObserver(LinearObserver):
    """The template is the mean signal."""

    arm = Arm("non_prewhitening")
    is_log_ratio = False

    def solve_template(self, moments: Moments) -> Float64Array:
        from idealobs.engine.observers import linear  # SciPy's solvers are slow to import.

        return linear.get_non_prewhitening_template(moments)

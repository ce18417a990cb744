"""The Hotelling observer."""

from numpy.linalg import LinAlgError

from idealobs.engine.array_types import Float64Array
from idealobs.engine.moments import Moments
from idealobs.studies.errors import InputError
from idealobs.studies.models.base import Arm
from idealobs.studies.observers.linear import LinearObserver


class HotellingObserver(LinearObserver):
    """The template is w = K^-1 s, for covariance K and mean signal s."""

    arm = Arm("hotelling")

    def solve_template(self, moments: Moments) -> Float64Array:
        from idealobs.engine.observers import linear  # SciPy's solvers are slow to import.

        try:
            return linear.solve_hotelling_template(moments)
        except LinAlgError as error:
            raise InputError(f"observers: {error}; use channelized_hotelling instead of hotelling.") from None

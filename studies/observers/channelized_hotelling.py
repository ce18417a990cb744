"""The channelized Hotelling observer."""

from idealobs.engine.array_types import Float64Array
from idealobs.engine.moments import Moments
from idealobs.studies.models.base import Arm, HasChannels
from idealobs.studies.observers.linear import LinearObserver


class ChannelizedHotellingObserver(LinearObserver):
    """The Hotelling observer of the outputs of the model's channels."""

    arm = Arm("channelized_hotelling")

    def solve_template(self, moments: Moments) -> Float64Array:
        from idealobs.engine.observers import linear  # SciPy's solvers are slow to import.

        assert isinstance(self.model, HasChannels)
        return linear.solve_channelized_hotelling_template(moments, self.model.build_channels(moments))

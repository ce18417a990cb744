"""The protocol that every chain implements, and a trace of bounded length."""

from collections.abc import Generator, Iterable, Mapping
from typing import Protocol

from idealobs.engine.array_types import Float64Array
from idealobs.engine.scores import RunningEstimate, Score

_MAX_TRACE_LENGTH = 4096


class Trace:
    """Every `stride`th value of a series. The stride doubles as needed, so memory is bounded."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.stride = 1
        self._input_count = 0

    def append_values(self, values: Float64Array | list[float]) -> None:
        """Append the next `values` of the series, shape (value_count,), downsampled by `stride`."""
        self.values.extend(map(float, values[-self._input_count % self.stride :: self.stride]))
        self._input_count += len(values)
        while len(self.values) > _MAX_TRACE_LENGTH:
            self.values = self.values[::2]
            self.stride *= 2


class Sampler(Protocol):
    """Estimates the log likelihood ratio of one image. Accessors report the current sampler state."""

    trace_quantity: str

    def score_image(self) -> Generator[RunningEstimate | None, None, Score]:
        """Yield the running estimate, or None, several times per second; return the final score."""

    @property
    def acceptance_rate(self) -> float:
        """The fraction of proposals accepted."""

    def get_traces(self) -> Mapping[str, Trace]:
        """Return the trace of `trace_quantity` for each chain, keyed by chain name."""

    def get_block_log_ratios(self) -> Iterable[float]:
        """Return the log likelihood ratio estimate of each block of iterations."""

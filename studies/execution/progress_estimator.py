"""The completed fraction and remaining time of a study."""

import time
from collections import deque
from collections.abc import Callable

_RATE_WINDOW_SECONDS = 30
_MIN_RETAINED_SAMPLE_COUNT = 8


class ProgressEstimator:
    """Work units are relative; the rate is measured with `clock` over about the last 30 s."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._total_work = self._completed_work = 0.0
        self._samples: deque[tuple[float, float]] = deque()

    def add_work(self, work: float, completed_work: float = 0.0) -> None:
        """Add `work` to the total, of which `completed_work` is already done."""
        self._total_work += work
        self._completed_work += completed_work

    def complete_work(self, work: float) -> None:
        self._completed_work += work
        now = self._clock()
        self._samples.append((now, self._completed_work))
        while (
            len(self._samples) > _MIN_RETAINED_SAMPLE_COUNT
            and self._samples[0][0] < now - _RATE_WINDOW_SECONDS
        ):
            self._samples.popleft()

    def reset_rate(self) -> None:
        """Discard the measured rate when it does not predict the future one, as during compilation."""
        self._samples.clear()

    @property
    def completed_fraction(self) -> float:
        return min(1.0, self._completed_work / self._total_work) if self._total_work else 0.0

    @property
    def remaining_seconds(self) -> float | None:
        """None until there are 3 rate samples."""
        if len(self._samples) < 3:
            return None
        (start_time, start_work), (end_time, end_work) = self._samples[0], self._samples[-1]
        seconds_per_unit = (end_time - start_time) / (end_work - start_work)
        remaining_work = self._total_work - self._completed_work
        return max(0.0, remaining_work * seconds_per_unit - (self._clock() - end_time))

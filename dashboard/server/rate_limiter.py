"""Rate limiting of password attempts."""

import time
from collections.abc import Callable
from typing import NamedTuple

WINDOW_SECONDS = 300
MAX_ATTEMPTS_PER_NAME_AND_ADDRESS = 5
# Higher than the limit above, so that one client address cannot lock an account.
MAX_ATTEMPTS_PER_NAME = 30
MAX_ATTEMPTS_PER_ADDRESS = 30


class _Attempt(NamedTuple):
    time: float
    name: str
    address: str


class LoginRateLimiter:
    """A sliding-window limiter. Attempts count before verification, so concurrent ones are limited too."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._attempts: list[_Attempt] = []

    def record_attempt(self, name: str, address: str) -> float:
        """Record an attempt and return 0, or reject it and return the seconds until the next is allowed."""
        now, name = self._clock(), name.lower()
        self._attempts = [attempt for attempt in self._attempts if attempt.time > now - WINDOW_SECONDS]
        for_name = [attempt for attempt in self._attempts if attempt.name == name]
        limits = [
            (
                [attempt for attempt in for_name if attempt.address == address],
                MAX_ATTEMPTS_PER_NAME_AND_ADDRESS,
            ),
            (for_name, MAX_ATTEMPTS_PER_NAME),
            ([attempt for attempt in self._attempts if attempt.address == address], MAX_ATTEMPTS_PER_ADDRESS),
        ]
        if blocking := [attempts[-limit].time for attempts, limit in limits if len(attempts) >= limit]:
            return max(blocking) + WINDOW_SECONDS - now
        self._attempts.append(_Attempt(now, name, address))
        return 0

    def clear_attempts(self, name: str, address: str) -> None:
        self._attempts = [
            attempt
            for attempt in self._attempts
            if (attempt.name, attempt.address) != (name.lower(), address)
        ]

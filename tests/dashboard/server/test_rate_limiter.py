import pytest

from idealobs.dashboard.server import rate_limiter
from idealobs.dashboard.server.rate_limiter import LoginRateLimiter


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def count_allowed(limiter, attempts):
    return sum(limiter.record_attempt(name, address) == 0 for name, address in attempts)


def test_rate_limiter_at_limit_blocks_until_window_expires():
    clock = Clock()
    limiter = LoginRateLimiter(clock)
    assert (
        count_allowed(limiter, [("ada", "a"), ("ADA", "a")] * 10)
        == rate_limiter.MAX_ATTEMPTS_PER_NAME_AND_ADDRESS
    )
    clock.now = 100
    assert limiter.record_attempt("ada", "a") == pytest.approx(rate_limiter.WINDOW_SECONDS - 100)
    clock.now = rate_limiter.WINDOW_SECONDS
    assert limiter.record_attempt("ada", "a") == 0


def test_rate_limiter_blocked_address_does_not_block_other_address():
    limiter = LoginRateLimiter(Clock())
    count_allowed(limiter, [("ada", "a")] * 1000)
    assert limiter.record_attempt("ada", "b") == 0


def test_rate_limiter_varying_name_or_address_reaches_total_limit():
    assert (
        count_allowed(LoginRateLimiter(Clock()), [("ada", str(i)) for i in range(100)])
        == rate_limiter.MAX_ATTEMPTS_PER_NAME
    )
    assert (
        count_allowed(LoginRateLimiter(Clock()), [(str(i), "a") for i in range(100)])
        == rate_limiter.MAX_ATTEMPTS_PER_ADDRESS
    )


def test_clear_attempts_resets_only_given_name():
    limiter = LoginRateLimiter(Clock())
    count_allowed(limiter, [("ada", "a"), ("bob", "a")] * 5)
    limiter.clear_attempts("Bob", "a")
    assert limiter.record_attempt("bob", "a") == 0
    assert limiter.record_attempt("ada", "a") > 0

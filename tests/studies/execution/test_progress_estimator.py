import pytest

from idealobs.studies.execution.progress_estimator import ProgressEstimator


def test_remaining_seconds_uses_measured_rate():
    now = 0.0
    estimator = ProgressEstimator(lambda: now)
    estimator.add_work(100, completed_work=20)
    assert estimator.remaining_seconds is None
    for _ in range(10):
        now += 3
        estimator.complete_work(1)
    assert estimator.completed_fraction == pytest.approx(0.3)
    assert estimator.remaining_seconds == pytest.approx(210)

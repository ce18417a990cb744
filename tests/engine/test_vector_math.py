import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from idealobs.engine.vector_math import compute_log_float32, compute_log_float64


@given(st.floats(1e-300, 1e300) | st.floats(0.5, 2))
@example(1.0)
@example(math.sqrt(0.5))
@example(math.nextafter(math.sqrt(2), 0))
def test_vector_log_matches_math_log(x):
    assert compute_log_float64(x) == pytest.approx(math.log(x), rel=1e-13, abs=0)


@given(st.floats(1e-20, 1e20) | st.floats(0.5, 2))
def test_single_log_matches_math_log(x):
    assert compute_log_float32(np.float32(x)) == pytest.approx(math.log(x), abs=2e-5)

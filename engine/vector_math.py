"""Vectorisable logarithms. Without SVML, numba compiles `math.log` to scalar calls."""

import math
from typing import Any

import numpy as np

from idealobs.engine.jit import inline_kernel

_LOG_2 = math.log(2)
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_MANTISSA_BITS = 52
_SINGLE_BITS_OF_ROOT_HALF = np.float32(math.sqrt(0.5)).view(np.int32)
_SINGLE_MANTISSA_BITS = 23


@inline_kernel
def compute_log_float64(x: float) -> float:
    """Return the natural logarithm of a positive, normal float64 `x`, with relative error below 1e-13.

    With x = 2^e m and m within a factor of sqrt(2) of 1, log x = e log 2 + 2 artanh((m - 1) / (m + 1)).
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    w = z * z
    tail = 2 / 9 + w * (2 / 11 + w * (2 / 13 + w * (2 / 15)))
    # Convert through int32, because only AVX-512 converts int64 vectors to floating point.
    return float(np.int32(exponent) * _LOG_2 + z * (2.0 + w * (2 / 3 + w * (2 / 5 + w * (2 / 7 + w * tail)))))


@inline_kernel
def compute_log_float32(x: np.float32) -> np.float32:
    """Return log `x` in float32 as e log 2 + log(1 + t), by a minimax polynomial accurate to 1e-5."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _SINGLE_BITS_OF_ROOT_HALF) >> _SINGLE_MANTISSA_BITS)
    t = np.int32(bits - (exponent << _SINGLE_MANTISSA_BITS)).view(np.float32) - np.float32(1)
    tail = np.float32(0.3373494) + t * (np.float32(-0.2734913) + t * np.float32(0.1750994))
    return np.float32(exponent) * np.float32(math.log(2)) + t * (
        np.float32(0.9999188) + t * (np.float32(-0.4992342) + t * tail)
    )


@inline_kernel
def compute_log(x: Any) -> Any:
    """Return log `x` in the precision of `x`. numba resolves the branch at compile time."""
    if isinstance(x, np.float32):
        return compute_log_float32(x)
    return compute_log_float64(x)

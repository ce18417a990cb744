"""The inner loop: one anatomy's Poisson log likelihood, with its gradient and curvature in the activities.

numba specialises it for each organ count, which is part of the type of the `projections` tuple. The loops
over organs then unroll, and all accumulators of one pass over the bins stay in vector registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.database import Projections
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.vector_math import compute_log

FLOAT32_ERROR_PER_COUNT = 3e-5
"""A bound on the error of a float32 log likelihood, per count in the image."""


@intrinsic  # type: ignore[untyped-decorator]
def allocate_stack_buffer(_context: Any, projections: Any, image: Any) -> Any:
    """Allocate len(projections)^2 zeroed elements of `image.dtype` on the stack.

    The compiler promotes stack buffers to registers, but never arrays. The buffer is valid only in the
    calling function, and must not be returned.
    """

    def generate_code(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        element = context.get_data_type(image.dtype)
        buffer = cgutils.alloca_once(builder, ir.ArrayType(element, len(projections) ** 2), zfill=True)
        return builder.bitcast(buffer, element.as_pointer())

    return types.CPointer(image.dtype)(projections, image), generate_code


@inline_kernel
def compute_taylor_expansion(
    projections: Projections,
    anatomy_index: int,
    images: Any,
    image_index: int,
    stray_counts: float,
    coefficients: Any,
    gradient: Any,
    curvature: Any,
) -> Any:
    """Return l = sum g log b - b at b = sum_i coefficients_i P_i + stray_counts, in the dtype of `images`.

    P_i is `projections[i][anatomy_index]` and g is `images[image_index]`. Adds l' to `gradient`, and the
    lower triangle of -l'' to the flattened `curvature`.
    """
    float_type, source_count = images.dtype.type, len(projections)
    value, min_mean = float_type(0), float_type(stray_counts)
    for bin_index in range(images.shape[1]):
        mean, bin_values = min_mean, allocate_stack_buffer(projections, images)
        for i in range(source_count):
            bin_values[i] = projections[i][anatomy_index, bin_index]
            mean += coefficients[i] * bin_values[i]
        # At severity 1, rounding can subtract more than the heart's counts.
        mean = max(mean, min_mean)
        inverse = float_type(1) / mean
        ratio = images[image_index, bin_index] * inverse
        value += images[image_index, bin_index] * compute_log(mean) - mean
        for i in range(source_count):
            gradient[i] += (ratio - float_type(1)) * bin_values[i]
            weighted = ratio * inverse * bin_values[i]
            for j in range(source_count):
                if j <= i:
                    curvature[i * source_count + j] += weighted * bin_values[j]
    return value


@kernel
def compute_taylor_expansions(
    projections: Projections,
    anatomy_indices: Int64Array,
    images: Float64Array,
    image_indices: Int64Array,
    stray_counts: float,
    coefficients: Float64Array,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Apply `compute_taylor_expansion` in float64 to each pairing of `anatomy_indices` and `image_indices`.

    `images` has shape (image_count, bin_count), and `coefficients` (pairing_count, source_count). Returns the
    values, gradients and full curvature matrices, with the pairings on the first axis.
    """
    pairing_count, source_count = anatomy_indices.size, len(projections)
    values = np.empty(pairing_count)
    gradients = np.empty((pairing_count, source_count))
    curvatures = np.empty((pairing_count, source_count, source_count))
    coefficient_buffer = allocate_stack_buffer(projections, images)
    for pairing_index in range(pairing_count):
        for i in range(source_count):
            coefficient_buffer[i] = coefficients[pairing_index, i]
        gradient = allocate_stack_buffer(projections, images)
        curvature = allocate_stack_buffer(projections, images)
        values[pairing_index] = compute_taylor_expansion(
            projections,
            anatomy_indices[pairing_index],
            images,
            image_indices[pairing_index],
            stray_counts,
            coefficient_buffer,
            gradient,
            curvature,
        )
        for i in range(source_count):
            gradients[pairing_index, i] = gradient[i]
            for j in range(source_count):
                curvatures[pairing_index, i, j] = curvature[max(i, j) * source_count + min(i, j)]
    return values, gradients, curvatures

"""Photon attenuation: the fraction of each voxel's photons that is transmitted to the detector."""

from math import floor

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.jit import strict_kernel


class AttenuationMap:
    """An attenuation map, stored with z innermost for ray marching along x or y."""

    def __init__(self, attenuation_per_mm: Float32Array, dy_mm: float, dx_mm: float) -> None:
        """Copy `attenuation_per_mm`, shape (z, y, x), whose voxels measure `dy_mm` by `dx_mm` in a slice."""
        self._by_y = np.ascontiguousarray(attenuation_per_mm.transpose(1, 2, 0))
        self._by_x = np.ascontiguousarray(self._by_y.transpose(1, 0, 2))
        self._dy_mm, self._dx_mm = dy_mm, dx_mm
        self._buffer = np.empty(self._by_y.size, np.float32)

    def compute_transmission(self, normal: Float64Array) -> tuple[Float32Array, int, int]:
        """Return exp(-integral of mu) from each voxel to the detector, as (flat array, y stride, x stride).

        `normal` is the unit vector (x, y) toward the detector. The next call overwrites the array.
        """
        rate_x, rate_y = normal[0] / self._dx_mm, normal[1] / self._dy_mm
        row_count, column_count, slice_count = self._by_y.shape
        if abs(rate_y) >= abs(rate_x):
            attenuation = self._by_y
            rate = rate_y
            slope = rate_x / rate_y
            strides = (column_count * slice_count, slice_count)
        else:
            attenuation = self._by_x
            rate = rate_x
            slope = rate_y / rate_x
            strides = (slice_count, row_count * slice_count)
        flat = attenuation.reshape(len(attenuation), -1)
        _compute_negative_optical_depth(
            flat, slice_count, slope, bool(rate > 0), 1 / abs(rate), self._buffer.reshape(flat.shape)
        )
        return np.exp(self._buffer, out=self._buffer), *strides

    def compute_transmission_map(self, normal: Float64Array) -> Float32Array:
        """Return `compute_transmission` as a view of shape (y, x, z), which the next call overwrites."""
        flat, y_stride, x_stride = self.compute_transmission(normal)
        if y_stride > x_stride:
            return flat.reshape(self._by_y.shape)
        return flat.reshape(self._by_x.shape).transpose(1, 0, 2)


@strict_kernel
def _compute_negative_optical_depth(
    attenuation: Float32Array,
    slice_count: int,
    slope: float,
    last_is_nearest: bool,
    step_mm: float,
    out: Float32Array,
) -> None:
    """Fill `out` by marching away from the detector one voxel line at a time, with a running sum per ray.

    Rays are one voxel apart and shift by `slope` (at most 1) voxels per line, so a whole line has one offset
    from them and the interpolation vectorises. The sums are never resampled, so there is no numerical
    diffusion.
    """
    line_count, line_length = attenuation.shape
    ray_sums = np.zeros(line_length + (line_count + 2) * slice_count, np.float32)
    for step_index in range(line_count):
        line_index = line_count - 1 - step_index if last_is_nearest else step_index
        offset = abs(slope) * (line_count - 1 - line_index if slope > 0 else line_index)
        lower_rays = ray_sums[floor(offset) * slice_count :]
        upper_rays = ray_sums[(floor(offset) + 1) * slice_count :]
        upper_weight = np.float32(offset - floor(offset))
        lower_weight, path_mm = np.float32(1) - upper_weight, np.float32(step_mm)
        for i in range(line_length):
            out[line_index, i] = -(
                lower_weight * lower_rays[i]
                + upper_weight * upper_rays[i]
                + np.float32(0.5) * path_mm * attenuation[line_index, i]
            )
        for i in range(line_length):
            lower_rays[i] += lower_weight * path_mm * attenuation[line_index, i]
        for i in range(line_length):
            upper_rays[i] += upper_weight * path_mm * attenuation[line_index, i]

"""A box of voxels at an arbitrary position in camera coordinates."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import Float64Array


class VoxelBlock(NamedTuple):
    """Voxel values, with x and y measured from the rotation axis and z from the detector centre."""

    values: NDArray[Any]
    """Shape (channel_count, z, y, x). A channel is one source, or the attenuation in 1/mm."""
    origin_mm: tuple[float, float, float]
    """The centre (z, y, x) of the first voxel."""
    voxel_mm: tuple[float, float, float]

    @classmethod
    def centre_on_axis(
        cls, values: NDArray[Any], voxel_mm: tuple[float, float, float], centre_slice: float
    ) -> "VoxelBlock":
        """Position `values` with each slice centred on the axis, and z index `centre_slice` at z = 0."""
        (dz, dy, dx), (depth, width) = voxel_mm, values.shape[2:]
        return cls(values, (-dz * centre_slice, -dy * (depth - 1) / 2, -dx * (width - 1) / 2), voxel_mm)

    @property
    def coordinates_mm(self) -> list[Float64Array]:
        """The voxel centres along z, y and x."""
        return [
            origin + step * np.arange(count, dtype=np.float64)
            for origin, step, count in zip(self.origin_mm, self.voxel_mm, self.values.shape[1:], strict=True)
        ]

    def crop_slices(self, start: int, stop: int) -> "VoxelBlock":
        """Return a view of the z indices from `start`, which is non-negative, to `stop`."""
        z_mm, y_mm, x_mm = self.origin_mm
        return VoxelBlock(
            self.values[:, start:stop], (z_mm + start * self.voxel_mm[0], y_mm, x_mm), self.voxel_mm
        )

    def crop_axially(self, half_length_mm: float) -> "VoxelBlock":
        """Return a view of the slices whose centres are within `half_length_mm` of z = 0."""
        start, stop = np.searchsorted(self.coordinates_mm[0], (-half_length_mm, half_length_mm))
        return self.crop_slices(int(start), int(stop))

    def crop_to_nonzero_slices(self) -> "VoxelBlock":
        """Return a view without the leading and trailing slices that are zero."""
        indices = np.flatnonzero(self.values.any(axis=(0, 2, 3)))
        return self.crop_slices(indices[0], indices[-1] + 1) if indices.size else self.crop_slices(0, 0)


def compute_centres_mm(count: int, spacing_mm: float) -> Float64Array:
    """Return `count` increasing coordinates, `spacing_mm` apart and symmetric about 0."""
    return spacing_mm * (np.arange(count, dtype=np.float64) - (count - 1) / 2)

"""The point source and camera of the scatter validation, and the stored Monte Carlo images."""

from pathlib import Path

import numpy as np

from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.detector import EnergyWindow
from idealobs.engine.spect.projector import Volume

VOXEL_MM = 4.0
WINDOWS = [EnergyWindow(width) for width in (15, 20, 30)]
REFERENCE_DEPTH_MM = 102
REFERENCE_PATH = Path(__file__).parents[1] / "data" / "reference" / "scatter_monte_carlo.npy"
"""An anterior LEHR view, shape (primary or scatter, window, 1, row, bin).

`python -m benchmarks.scatter` regenerates it.
"""


def build_camera(angles_deg: tuple[float, ...]) -> Camera:
    """Return 32 rows of 64 bins of 8 mm, on a circular orbit of radius 230 mm."""
    return Camera(angles_deg, 64, 8.0, 32, circular=True, clearance_mm=0.0, min_radius_mm=230.0)


def build_point_source(depth_mm: float, shift: int = 0) -> Volume:
    """Return 308 x 220 x 300 mm (x, y, z) of water, with one active voxel at `depth_mm` along y.

    `shift` moves it by that many voxels along x and z from the centre.
    """
    attenuation = np.pad(np.full((75, 55, 77), 0.0154, np.float32), ((0, 0), (3, 3), (2, 2)))
    sources = np.zeros_like(attenuation)[None]
    sources[0, 37 + shift, 3 + int(depth_mm / VOXEL_MM), 40 + shift] = 1
    return Volume(sources, attenuation, (VOXEL_MM,) * 3, 37.0, np.zeros((1, 2)))

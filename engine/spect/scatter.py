"""Object scatter: the photons that Compton-scatter in the patient and are recorded inside the energy window.

1. Photons are transported through the patient's attenuation map on a coarse grid, once for all views. Earlier
   scatters are treated as undeflected, which reduces the attenuation by the buildup coefficient.
2. Each cell scatters them toward each view by the Klein-Nishina cross section. They are attenuated along the
   exit path and blurred by the collimator.
3. The spatial frequencies that the grid cannot represent come from scatter near the source, whose point
   spread function is proportional to 1 / r. They are obtained by filtering the primary image.

Every tissue scatters as water of the same attenuation. Coherent scatter is treated as absorption.
"""

from collections.abc import Sequence
from math import ceil, floor, pi
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import erf

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.jit import kernel
from idealobs.engine.spect.attenuation import AttenuationMap
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.compton import compute_scatter_coefficients
from idealobs.engine.spect.detector import FWHM_PER_SIGMA, Detector, EnergyWindow
from idealobs.engine.spect.detector_response import ML_PER_MM3, compute_bin_fraction
from idealobs.engine.spect.transport import compute_track_lengths, compute_view_weights
from idealobs.engine.spect.voxel_block import VoxelBlock, compute_centres_mm

CELL_MM = 16.0
SOURCE_MARGIN_MM = 160.0
"""Activity up to this axial distance beyond the detector's edge contributes scatter."""

_BLUR_MARGIN_MM = 48.0
_NODE_MM = CELL_MM / 3
"""Wider nodes would alias against the cell diagonals, as stripes in the oblique views."""
_FOOTPRINT_VARIANCE_MM2 = CELL_MM**2 / 4
"""The variance of a cell's image: the smallest at which a uniform grid has a ripple of about 1%."""
_GRID_VARIANCE_MM2 = 2 * CELL_MM**2 / 6 + _FOOTPRINT_VARIANCE_MM2
"""The grid's blur near a source: linear deposition, one linear interpolation in transport, the footprint."""
_NEAR_FIELD_SIGMA_MM = 2 * CELL_MM
"""The widest Gaussian of the near field: the shortest wavelength that the grid represents."""
_SOURCES_PER_BATCH = 8


class ScatterGrid(NamedTuple):
    """A patient's attenuation on cubic cells of `CELL_MM`, centred on the axis and the detector."""

    camera: Camera
    coordinates_mm: list[Float64Array]
    """The cell centres along z, y and x."""
    attenuation_per_mm: Float32Array
    """Shape (y, x, z)."""

    @classmethod
    def from_attenuation(cls, attenuation: VoxelBlock, camera: Camera) -> "ScatterGrid":
        """Average `attenuation` over the cells. For a camera without rows it must have one slice."""
        z_extent, y_extent, x_extent = (
            np.abs(axis).max() + CELL_MM / 2 for axis in attenuation.coordinates_mm
        )
        extents_mm = min(z_extent, camera.half_height_mm + SOURCE_MARGIN_MM), y_extent, x_extent
        coordinates_mm = [compute_centres_mm(2 * ceil(extent / CELL_MM), CELL_MM) for extent in extents_mm]
        overlaps = [
            np.clip((CELL_MM + step) / 2 - np.abs(cells[:, None] - voxels), 0, min(step, CELL_MM)) / CELL_MM
            for cells, voxels, step in zip(
                coordinates_mm, attenuation.coordinates_mm, attenuation.voxel_mm, strict=True
            )
        ]
        if camera.row_count is None:
            coordinates_mm[0], overlaps[0] = np.zeros(1), np.ones((1, 1))
        return cls(camera, coordinates_mm, _resample_block(attenuation, overlaps)[..., 0])

    def deposit_sources(self, sources: VoxelBlock) -> Float32Array:
        """Return value * mL in each cell, shape (y, x, z, source_count). It preserves sums and centroids."""
        weights = [
            step * np.maximum(1 - np.abs(cells[:, None] - voxels) / CELL_MM, 0)
            for cells, voxels, step in zip(
                self.coordinates_mm, sources.coordinates_mm, sources.voxel_mm, strict=True
            )
        ]
        if self.camera.row_count is None:
            weights[0] = np.full((1, 1), self.camera.bin_width_mm)
        return _resample_block(sources, [ML_PER_MM3 * weights[0], *weights[1:]])


def compute_scatter(
    grid: ScatterGrid,
    emission: Float32Array,
    primary: Float32Array,
    collimators: Sequence[ParallelHoles],
    detector: Detector,
    outline_mm: Float64Array,
) -> Float32Array:
    """Return the scatter projections, in the shape and units of `primary`.

    Parameters
    ----------
    grid : the patient's attenuation, and the camera.
    emission : the result of `grid.deposit_sources`.
    primary : the same sources' primary projections before the window's loss, shape (collimator_count,
        source_count, *camera.image_shape).
    collimators, detector : the imaging systems. `detector.window` must not be None.
    outline_mm : the points (x, y) that limit the orbit, shape (point_count, 2).
    """
    camera, window = grid.camera, detector.window
    assert window is not None
    exits = _ExitPaths.from_grid(grid, window, outline_mm)
    blurs = [exits.build_blur(camera, holes, detector) for holes in collimators]
    # The interaction probability along each bin's ray suppresses the near field where there is no tissue.
    view_count, cell_count, slice_count = exits.weights.shape
    cells_per_bin = (camera.bin_width_mm / CELL_MM) ** (1 if camera.row_count is None else 2)
    interactions = exits.accumulate_nodes(
        np.ones((cell_count, 1, slice_count), np.float32),
        np.full((view_count, 1), 1 / cells_per_bin, np.float32),
    )
    opacities = [_blur_nodes(interactions, *blur) for blur in blurs]
    near_field = _NearFieldFilter.from_window(camera, window)
    removal_per_cell = CELL_MM * (1 - compute_scatter_coefficients(window).buildup) * grid.attenuation_per_mm
    images = primary.reshape(*primary.shape[:2], view_count, -1, camera.bin_count)
    scatter = np.empty_like(images)
    for start in range(0, emission.shape[-1], _SOURCES_PER_BATCH):
        batch = slice(start, start + _SOURCES_PER_BATCH)
        lengths = compute_track_lengths(
            np.ascontiguousarray(emission[..., batch]),
            removal_per_cell,
            exits.slices,
            axially_uniform=camera.row_count is None,
        )
        nodes = exits.accumulate_nodes(lengths, compute_view_weights(camera, window))
        for index, (holes, (axial, transaxial)) in enumerate(zip(collimators, blurs, strict=True)):
            np.multiply(
                opacities[index], near_field.filter_images(images[index, batch]), out=scatter[index, batch]
            )
            scatter[index, batch] += _blur_nodes(nodes, holes.efficiency * axial, transaxial)
    # The near field has negative side lobes, which can exceed the rest for activity in air.
    for source_index in np.flatnonzero(emission.min(axis=(0, 1, 2)) >= 0):
        np.maximum(scatter[:, source_index], 0, out=scatter[:, source_index])
    return scatter.reshape(primary.shape)


class _ExitPaths(NamedTuple):
    """The paths from the cells near the detector's rows to a line of nodes on the detector, in each view."""

    slices: range
    heights_mm: Float64Array
    weights: Float32Array
    """A cell's optical depth times its transmission to the detector, shape (view, cell, z)."""
    node_positions: Float64Array
    """Shape (view, cell)."""
    node_count: int
    mean_distance_mm: float
    """The mean distance from the collimator face, weighted by `weights`."""

    @classmethod
    def from_grid(cls, grid: ScatterGrid, window: EnergyWindow, outline_mm: Float64Array) -> "_ExitPaths":
        camera, (z_mm, y_mm, x_mm) = grid.camera, grid.coordinates_mm
        (indices,) = np.nonzero(np.abs(z_mm) < camera.half_height_mm + _BLUR_MARGIN_MM)
        attenuation = grid.attenuation_per_mm[:, :, indices]
        ratio = compute_scatter_coefficients(window).exit_attenuation_ratio
        absorber = AttenuationMap(ratio * attenuation.transpose(2, 0, 1), CELL_MM, CELL_MM)
        weights = np.empty((len(camera.angles_deg), len(y_mm) * len(x_mm), len(indices)), np.float32)
        for view_weights, normal in zip(weights, camera.normals, strict=True):
            transmission = absorber.compute_transmission_map(normal)
            np.multiply(CELL_MM * attenuation, transmission, out=view_weights.reshape(attenuation.shape))
        cells_mm = np.stack(np.meshgrid(x_mm, y_mm)).reshape(2, -1)
        distances_mm = camera.compute_radii_mm(outline_mm)[:, None] - camera.normals @ cells_mm
        mean_distance_mm = np.average(distances_mm, weights=weights.sum(axis=2) + np.finfo(np.float32).tiny)
        node_count = 2 * ceil(np.hypot(x_mm[0], y_mm[0]) / _NODE_MM) + 3
        positions = camera.bin_directions @ cells_mm / _NODE_MM + (node_count - 1) / 2
        slices = range(indices[0], indices[-1] + 1)
        return cls(slices, z_mm[indices], weights, positions, node_count, float(mean_distance_mm))

    def accumulate_nodes(self, lengths: Float32Array, view_weights: Float32Array) -> Float32Array:
        """Return the scattered photons that reach each node, shape (view, node, z, source).

        The arguments are the results of `compute_track_lengths` and `compute_view_weights`.
        """
        view_count, _, slice_count = self.weights.shape
        nodes = np.zeros((view_count, self.node_count, lengths.shape[2]), np.float32)
        _accumulate_nodes(lengths, view_weights, self.weights, self.node_positions, nodes)
        return nodes.reshape(view_count, self.node_count, slice_count, -1)

    def build_blur(
        self, camera: Camera, holes: ParallelHoles, detector: Detector
    ) -> tuple[Float32Array, Float32Array]:
        """Return the blur matrices, of shapes (row_count, z) and (bin_count, node_count)."""
        fwhm_mm = holes.compute_fwhm_mm(self.mean_distance_mm, detector.intrinsic_fwhm_mm)
        variance, bin_mm = (fwhm_mm / FWHM_PER_SIGMA) ** 2 + _FOOTPRINT_VARIANCE_MM2, camera.bin_width_mm
        offsets_mm = compute_centres_mm(camera.bin_count, bin_mm)[:, None] - compute_centres_mm(
            self.node_count, _NODE_MM
        )
        # Linear deposition on nodes has variance node^2 / 6, and averaging over a width w has w^2 / 12.
        transaxial = compute_bin_fraction(offsets_mm, np.sqrt(variance - _NODE_MM**2 / 4), _NODE_MM, bin_mm)
        axial = np.ones((1, 1))
        if camera.row_count is not None:
            offsets_mm = compute_centres_mm(camera.row_count, bin_mm)[::-1, None] - self.heights_mm
            axial = compute_bin_fraction(offsets_mm, np.sqrt(variance - CELL_MM**2 / 12), CELL_MM, bin_mm)
        return axial.astype(np.float32), transaxial.astype(np.float32)


class _NearFieldFilter(NamedTuple):
    """The near field's transfer function, times one minus the grid's, in a cosine basis.

    c / k is a uniform mixture of Gaussians of all widths. Those with sigma below s sum to
    c erf(k s / sqrt(2)) / k. The rest are left to the grid, so that the negative side lobes are short.
    """

    row_basis: Float32Array
    bin_basis: Float32Array
    gains: Float32Array

    @classmethod
    def from_window(cls, camera: Camera, window: EnergyWindow) -> "_NearFieldFilter":
        counts = camera.row_count or 1, camera.bin_count
        row_basis, bin_basis = (
            dct(np.eye(count, dtype=np.float32), axis=0, norm="ortho") for count in counts
        )
        axial, transaxial = (pi * np.arange(count) / (count * camera.bin_width_mm) for count in counts)
        wavenumbers = np.maximum(np.hypot(axial[:, None], transaxial), 1e-12)
        gains = -np.expm1(-_GRID_VARIANCE_MM2 * wavenumbers**2 / 2)
        gains *= erf(wavenumbers * _NEAR_FIELD_SIGMA_MM / np.sqrt(2)) / wavenumbers
        return cls(
            row_basis,
            bin_basis,
            (compute_scatter_coefficients(window).near_field_per_mm * gains).astype(np.float32),
        )

    def filter_images(self, images: Float32Array) -> Float32Array:
        """Filter `images`, shape (..., row_count, bin_count)."""
        spectra = self.row_basis @ _multiply_rows(images, self.bin_basis.T)
        spectra *= self.gains
        return _multiply_rows(self.row_basis.T @ spectra, self.bin_basis)


def _multiply_rows(array: Float32Array, matrix: Float32Array) -> Float32Array:
    """Return `array` @ `matrix` by one BLAS call; NumPy would make one per leading index."""
    product: Float32Array = array.reshape(-1, array.shape[-1]) @ matrix
    return product.reshape(*array.shape[:-1], -1)


def _blur_nodes(nodes: Float32Array, axial: Float32Array, transaxial: Float32Array) -> Float32Array:
    """Convert `nodes`, shape (view, node, z, source), to images of shape (source, view, row, bin)."""
    return axial @ _multiply_rows(nodes.transpose(3, 0, 2, 1), transaxial.T)


def _resample_block(block: VoxelBlock, matrices: Sequence[Float64Array]) -> Float32Array:
    """Apply one matrix along each of z, y and x; return shape (y, x, z, channel_count)."""
    z_matrix, y_matrix, x_matrix = (matrix.astype(np.float32) for matrix in matrices)
    channel_count, slice_count, depth, width = block.values.shape
    values = z_matrix @ np.asarray(block.values, np.float32).reshape(channel_count, slice_count, -1)
    resampled = y_matrix @ _multiply_rows(values.reshape(channel_count, -1, depth, width), x_matrix.T)
    return np.ascontiguousarray(resampled.transpose(2, 3, 1, 0))


@kernel
def _accumulate_nodes(
    lengths: Float32Array,
    view_weights: Float32Array,
    exit_weights: Float32Array,
    positions: Float64Array,
    nodes: Float32Array,
) -> None:
    view_count, cell_count, slice_count = exit_weights.shape
    size = np.uint64(lengths.shape[2])
    source_count = size // np.uint64(slice_count)
    photons = np.empty((view_count, lengths.shape[2]), np.float32)
    for cell in range(cell_count):
        if exit_weights[0, cell].sum() == 0:
            continue
        np.dot(view_weights, lengths[cell], photons)
        for view in range(view_count):
            for z in range(np.uint64(slice_count)):
                exit_weight = exit_weights[view, cell, z]
                for source in range(source_count):
                    photons[view, z * source_count + source] *= exit_weight
            lower = floor(positions[view, cell])
            upper_weight = np.float32(positions[view, cell] - lower)
            for node, weight in ((lower, np.float32(1) - upper_weight), (lower + 1, upper_weight)):
                for i in range(size):
                    nodes[view, node, i] += weight * photons[view, i]

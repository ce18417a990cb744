"""The scatter model's accuracy against a photon Monte Carlo, and the CPU time of clinical projections."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Measurement, measure_cpu_seconds
from benchmarks.photon_monte_carlo import Experiment, simulate_images
from idealobs.engine.array_types import Float64Array
from idealobs.engine.phantom.patient import DefectShape, Patient, PatientSettings, build_patients
from idealobs.engine.phantom.patient_projection import project_patient, voxelize_patient
from idealobs.engine.phantom.uptake_variation import UptakeVariation
from idealobs.engine.phantom.voxelization import compute_grid_shape, project_torso, voxelize_torso
from idealobs.engine.spect.acquisition import Projections, acquire_volume
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import LEAD_PER_MM, PRESETS, ParallelHoles
from idealobs.engine.spect.detector import (
    ENERGY_RESOLUTION_RANGE_PERCENT,
    WINDOW_RANGE_PERCENT,
    Detector,
    EnergyWindow,
)
from idealobs.engine.spect.projector import Volume
from idealobs.studies.models.anatomy.spec.population import Population
from tests.support.scatter_reference import (
    REFERENCE_DEPTH_MM,
    REFERENCE_PATH,
    VOXEL_MM,
    WINDOWS,
    build_camera,
    build_point_source,
)

_LEHR, _LEHS = PRESETS["siemens-lehr"], PRESETS["siemens-lehs"]
_RANGE_CORNERS = [
    EnergyWindow(width, resolution)
    for width in WINDOW_RANGE_PERCENT
    for resolution in ENERGY_RESOLUTION_RANGE_PERCENT
]
_DEFECTS = (DefectShape("anterior", 0.1),)
_CLINICAL = PatientSettings(
    _DEFECTS, UptakeVariation(), defect_modes=False, digestive_organs=True, motion_fwhm_mm=8.0
)
_ACTIVITIES = np.array([1.0, 0.14, 0.44, 0.11, 2.0, 0.7])


class Agreement(NamedTuple):
    """The model against the Monte Carlo, for one window."""

    scatter_fraction: float
    """The Monte Carlo's scatter / (primary + scatter)."""
    fraction_error: float
    """The model's scatter fraction relative to that, minus 1."""
    primary_error: float
    image_error: float
    """The RMS difference of the scatter images / the RMS of the Monte Carlo's. It includes `image_noise`."""
    image_noise: float


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    yield from _measure_times()
    windows, scale = WINDOWS + _RANGE_CORNERS, 0.1 if quick else 1.0
    cases = [
        (f"point at {depth_mm} mm, {name}", build_point_source(depth_mm), (0.0,), holes, 1e6, None)
        for name, holes in (("LEHR", _LEHR), ("LEHS", _LEHS))
        for depth_mm in (50, 102, 150)
    ]
    cases += [
        (
            f"off-centre point at {depth_mm} mm, LEHR, oblique",
            build_point_source(depth_mm, shift),
            (0.0, 40.0),
            _LEHR,
            1e6,
            None,
        )
        for depth_mm, shift in ((30, 14), (74, -9), (126, 19))
    ]
    for name, patient in zip(("man", "woman"), _build_patients(_CLINICAL), strict=True):
        weights = _CLINICAL.compute_background_weights(_ACTIVITIES, np.zeros(_CLINICAL.mode_count))[None]
        shape = (150, *compute_grid_shape(patient.torso, VOXEL_MM))
        volume = voxelize_patient(patient, VOXEL_MM, shape, weights)
        acquire = partial(project_patient, patient, weights=weights)
        cases.append((f"torso of a {name}, LEHR", volume, (-45.0, 30.0, 110.0), _LEHR, 4e6, acquire))
    for name, volume, angles_deg, holes, photon_count, acquire in cases:
        agreements = compare_with_monte_carlo(
            volume, angles_deg, holes, windows, round(scale * photon_count), acquire
        )
        for window, agreement in zip(windows, agreements, strict=True):
            label = f"{name}, window {window.width_percent:g}%, resolution {window.resolution_percent:g}%"
            for field, value in agreement._asdict().items():
                yield Measurement(f"{label}: {field.replace('_', ' ')}", 100 * value, "%")


def write_reference() -> None:
    """Store the Monte Carlo images that the tests compare with."""
    volume = build_point_source(REFERENCE_DEPTH_MM)
    halves = _simulate_halves(volume, build_camera((0.0,)), _LEHR, WINDOWS, 1_000_000)
    np.save(REFERENCE_PATH, np.mean(halves, axis=0).astype(np.float32))


def _simulate_halves(
    volume: Volume, camera: Camera, holes: ParallelHoles, windows: list[EnergyWindow], photon_count: int
) -> list[Float64Array]:
    """Return two independent estimates of the images, each from half of `photon_count`."""
    experiment = Experiment(
        activity=volume.sources[0],
        attenuation_per_mm=volume.attenuation_per_mm,
        voxel_mm=VOXEL_MM,
        angles_deg=np.array(camera.angles_deg),
        radius_mm=camera.min_radius_mm,
        row_count=camera.row_count,
        bin_count=camera.bin_count,
        bin_mm=camera.bin_width_mm,
        hole_diameter_mm=holes.hole_diameter_mm,
        effective_hole_length_mm=holes.hole_length_mm - 2 / LEAD_PER_MM,
        intrinsic_fwhm_mm=Detector().intrinsic_fwhm_mm,
        windows_percent=np.array([window.width_percent for window in windows], float),
        resolutions_percent=np.array([window.resolution_percent for window in windows], float),
    )
    scale = holes.efficiency * volume.sources.sum(dtype=float) * 1e-3 * VOXEL_MM**3
    return [scale * simulate_images(experiment, photon_count // 2, seed) for seed in (1, 2)]


def compare_with_monte_carlo(
    volume: Volume,
    angles_deg: tuple[float, ...],
    holes: ParallelHoles,
    windows: list[EnergyWindow],
    photon_count: int,
    acquire: Callable[..., Projections] | None = None,
) -> list[Agreement]:
    """Compare `acquire`, by default `acquire_volume`, with a simulation of the one-source `volume`."""
    camera = build_camera(angles_deg)
    first, second = _simulate_halves(volume, camera, holes, windows, photon_count)
    acquire = acquire or partial(acquire_volume, volume)
    agreements = []
    for window, primary, scatter, noise in zip(
        windows, *(first + second) / 2, (first - second)[1] / 2, strict=True
    ):
        model = acquire(camera, [holes], Detector(window=window))
        fraction = scatter.sum() / (primary + scatter).sum()
        agreements.append(
            Agreement(
                fraction,
                model.scatter.sum() / model.total.sum() / fraction - 1,
                model.primary.sum() / primary.sum() - 1,
                np.linalg.norm(model.scatter[0, 0] - scatter) / np.linalg.norm(scatter),
                np.linalg.norm(noise) / np.linalg.norm(scatter),
            )
        )
    return agreements


def _build_patients(settings: PatientSettings) -> list[Patient]:
    return build_patients(Population().distribution.sample_sizes(1, range(2)), settings)


def measure_ratios() -> Iterator[Measurement]:
    """Compare each camera's projection with scatter to that without, and to the default projector's."""
    times = {label: value for label, value, _ in _measure_times(repeat_count=3)}
    for camera in ("6 views of 8 rows", "60 views of 32 rows"):
        for name in ("patient, 5 sources", f"patient, {_CLINICAL.source_count} sources"):
            ratio = times[f"{camera}, {name}, scatter"] / times[f"{camera}, {name}, no scatter"]
            yield Measurement(
                f"Scatter against none, {camera}, {name.removeprefix('patient, ')}", ratio, "times the cost"
            )
        ratio = times[f"{camera}, patient, 5 sources, scatter"] / times[f"{camera}, project_torso"]
        yield Measurement(f"Scatter against the default projector, {camera}", ratio, "times the cost")


def _measure_times(repeat_count: int = 8) -> Iterator[Measurement]:
    default, clinical = _build_patients(PatientSettings(_DEFECTS))[1], _build_patients(_CLINICAL)[1]
    volume = voxelize_torso(default.torso, VOXEL_MM, (128, *compute_grid_shape(default.torso, VOXEL_MM)))
    methods = {
        "voxel volume, 5 sources": partial(acquire_volume, volume),
        "patient, 5 sources": partial(project_patient, default),
        f"patient, {_CLINICAL.source_count} sources": partial(project_patient, clinical),
        "patient, 2 weighted sums": partial(
            project_patient, clinical, weights=np.ones((2, _CLINICAL.source_count))
        ),
    }
    for view_count, row_count in ((6, 8), (60, 32)):
        camera = Camera(tuple(-45 + 180 / view_count * np.arange(view_count)), 64, 8.0, row_count)
        calls = {"project_torso": partial(project_torso, default.torso, camera, [_LEHR])}
        for name, method in methods.items():
            for label, detector in (("no scatter", Detector()), ("scatter", Detector(window=EnergyWindow()))):
                calls[f"{name}, {label}"] = partial(method, camera, [_LEHR], detector)
        # Interleaved rounds expose all calls to the same load. The minimum excludes compilation.
        seconds = np.min(
            [[measure_cpu_seconds(call) for call in calls.values()] for _ in range(repeat_count)], axis=0
        )
        for name, value in zip(calls, seconds, strict=True):
            yield Measurement(f"{view_count} views of {row_count} rows, {name}", 1000 * value, "ms")


if __name__ == "__main__":
    write_reference()

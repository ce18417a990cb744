"""The imaging systems on which the population observer is tested and timed."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from idealobs.engine.database.activity import ActivityPrior
from idealobs.engine.parametric.model import ObjectModel
from idealobs.engine.parametric.start_set import StartSet
from idealobs.engine.phantom.patient import DefectShape, PatientSettings
from idealobs.engine.phantom.population import PopulationDistribution
from idealobs.engine.phantom.torso_model import TorsoScan, build_torso_model, build_torso_start_sets
from idealobs.engine.phantom.uptake_variation import UptakeVariation
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.detector import Detector, EnergyWindow
from idealobs.engine.truncated_normal import TruncatedNormal
from idealobs.studies.models.anatomy.spec.activity import TYPICAL_UPTAKES
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.population import Population

VOLUME_CAMERA = Camera(tuple(np.linspace(-45, 105, 6).tolist()), 64, 8.0, 8)
SLICE_CAMERA = Camera((-45.0, 15.0, 75.0), 64, 8.0)
CLINICAL_CAMERA = Camera(tuple((-45.0 + 3 * np.arange(60)).tolist()), 64, 8.0, 32)
FWHMS_MM = (6, 8, 10, 13, 16, 20)
SIX_WALLS = ("anterior", "anterolateral", "inferolateral", "inferior", "inferoseptal", "anteroseptal")

_HEART_OFFSETS = {
    "heart_left_cm": TruncatedNormal(0.0, 0.7, -1.5, 1.5),
    "heart_posterior_cm": TruncatedNormal(0.5, 0.5, 0.0, 1.5),
    "heart_superior_cm": TruncatedNormal(0.0, 0.7, -1.5, 1.5),
}
_DIGESTIVE_UPTAKES = {
    "gallbladder": (TruncatedNormal(2.0, 1.0, 0.3, 5.0), True),
    "gut": (TruncatedNormal(0.7, 0.35, 0.1, 1.8), True),
}

_VOLUME_SCALE = 113_952.1445
"""The scan time at which an anterior defect's volume has 20,000 counts with LEHR."""
_SLICE_SCALE = 448_121.2478
"""The same for 5,000 counts in its slice."""
_VOLUME_STRAY_COUNTS, _SLICE_STRAY_COUNTS = 20 / 3072, 5 / 192
"""A thousandth of the mean bin with LEHR. Other collimators have more or less, by their efficiency."""


class System(NamedTuple):
    scan: TorsoScan
    collimator: ParallelHoles
    model: ObjectModel


def build_system(
    name: str, dose_factor: float = 1.0, severity: float = 0.25, wall: str = "anterior"
) -> System:
    """Return the volume "fwhm_N" or the slice "lehr" or "lehs", with the default population."""
    if name.startswith("fwhm_"):
        table = {"fwhm_mm": float(name.removeprefix("fwhm_")), "hole_length_mm": 25}
        camera, scale, stray_counts = VOLUME_CAMERA, _VOLUME_SCALE, _VOLUME_STRAY_COUNTS
        collimator = Collimator.model_validate(table).holes
    else:
        camera, scale, stray_counts = SLICE_CAMERA, _SLICE_SCALE, _SLICE_STRAY_COUNTS
        collimator = Collimator.model_validate(f"siemens-{name}").holes
    stray_counts *= collimator.efficiency / Collimator.model_validate("siemens-lehr").holes.efficiency
    scan, uptakes = TorsoScan(wall, 0.1, camera), TYPICAL_UPTAKES.values()
    activity = ActivityPrior(
        [uptake.truncated_normal for uptake in uptakes], [uptake.ratio for uptake in uptakes]
    )
    population, organs = Population().distribution, tuple(TYPICAL_UPTAKES)
    model = build_torso_model(
        scan,
        collimator,
        population,
        organs,
        activity,
        dose_factor * scale,
        severity,
        dose_factor * stray_counts,
    )
    return System(scan, collimator, model)


@cache
def build_start_set_for(name: str, scan: TorsoScan) -> StartSet:
    """Return the start set of the system `name`, which serves every dose and severity."""
    collimators = [build_system(name).collimator]
    return build_torso_start_sets(scan, collimators, Population().distribution, range(scan.start_set_size))[0]


def build_clinical_scan(
    camera: Camera = CLINICAL_CAMERA, walls: tuple[str, ...] = ("anterior",)
) -> TorsoScan:
    """Return a scan with uptake variation, digestive organs, motion, heart offsets and scatter."""
    settings = PatientSettings(
        tuple(DefectShape(wall, 0.1) for wall in walls),
        UptakeVariation(),
        digestive_organs=True,
        motion_fwhm_mm=8.0,
        centre_on_ventricle=len(walls) > 1,
    )
    return TorsoScan.from_settings(settings, camera, Detector(window=EnergyWindow()), has_heart_offsets=True)


def build_population(scan: TorsoScan) -> PopulationDistribution:
    """Return the default population, with heart offsets if `scan` has them."""
    female_fraction, men, women = Population().distribution
    offsets = _HEART_OFFSETS if scan.has_heart_offsets else {}
    return PopulationDistribution(female_fraction, {**men, **offsets}, {**women, **offsets})


def build_scan_system(
    scan: TorsoScan, fwhm_mm: float = 10.0, severity: float | Sequence[float] = 0.1, dose_factor: float = 1.0
) -> System:
    """Return a system for any scan. Each view has `dose_factor` times the scan time of `build_system`."""
    collimator = Collimator.model_validate({"fwhm_mm": fwhm_mm, "hole_length_mm": 25}).holes
    uptakes = {name: (uptake.truncated_normal, uptake.ratio) for name, uptake in TYPICAL_UPTAKES.items()}
    uptakes |= _DIGESTIVE_UPTAKES
    activity = ActivityPrior(*zip(*(uptakes[organ] for organ in scan.organs), strict=True))
    scale, stray_counts = dose_factor * _VOLUME_SCALE, dose_factor * _VOLUME_STRAY_COUNTS
    model = build_torso_model(
        scan, collimator, build_population(scan), scan.organs, activity, scale, severity, stray_counts
    )
    return System(scan, collimator, model)

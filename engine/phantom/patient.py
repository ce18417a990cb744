"""A torso with uptake variation, gallbladder and gut, cardiac motion and several defects."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.phantom.heart import Heart
from idealobs.engine.phantom.population import Sizes
from idealobs.engine.phantom.solids import Scene, build_scenes
from idealobs.engine.phantom.torso_geometry import Torso, build_digestive_solids, build_heart, build_torsos
from idealobs.engine.phantom.uptake_variation import UptakeVariation
from idealobs.engine.phantom.voxelization import ORGANS
from idealobs.engine.spect.detector import check_range

DIGESTIVE_ORGANS = ("gallbladder", "gut")
MOTION_FWHM_RANGE_MM = (0.0, 20.0)


class DefectShape(NamedTuple):
    """The arguments of `Heart.build_defect`."""

    wall: str
    extent: float


@dataclass(frozen=True)
class PatientSettings:
    """The settings that all patients of a population share. They determine the sources and their order."""

    defects: tuple[DefectShape, ...]
    uptake_variation: UptakeVariation | None = None
    defect_modes: bool = True
    """If True, each defect is followed by its products with the uptake modes."""
    digestive_organs: bool = False
    motion_fwhm_mm: float = 0.0
    """The FWHM of the isotropic Gaussian blur of the myocardium that represents the heartbeat."""
    centre_on_ventricle: bool = False
    """If True, the detector rows are centred on the left ventricle; if False, on the first defect."""

    def __post_init__(self) -> None:
        check_range("motion_fwhm_mm", self.motion_fwhm_mm, MOTION_FWHM_RANGE_MM)
        if not self.defects:
            raise ValueError("defects must contain at least one DefectShape.")

    @property
    def organs(self) -> tuple[str, ...]:
        """The names of the first sources. The heart is first."""
        return (*ORGANS, *DIGESTIVE_ORGANS) if self.digestive_organs else ORGANS

    @property
    def mode_count(self) -> int:
        return self.uptake_variation.mode_count if self.uptake_variation else 0

    @property
    def sources_per_defect(self) -> int:
        return 1 + self.mode_count if self.defect_modes else 1

    @property
    def source_count(self) -> int:
        return len(self.organs) + self.mode_count + len(self.defects) * self.sources_per_defect

    @property
    def mode_sources(self) -> slice:
        """The source indices of the left ventricle times each uptake mode."""
        return slice(len(self.organs), len(self.organs) + self.mode_count)

    def get_defect_sources(self, defect_index: int) -> slice:
        """Return the source indices of a defect region and then, if `defect_modes`, of it times each mode."""
        start = self.mode_sources.stop + defect_index * self.sources_per_defect
        return slice(start, start + self.sources_per_defect)

    def compute_background_weights(self, activities: Float64Array, amplitudes: Float64Array) -> Float64Array:
        """Return the weights of the sources in a signal-absent patient, shape (source_count,).

        `activities` has one value for each of `organs`, and `amplitudes` has shape (mode_count,).
        """
        weights = np.zeros(self.source_count)
        weights[: len(self.organs)] = activities
        weights[self.mode_sources] = activities[0] * amplitudes
        return weights

    def compute_signal_weights(
        self, heart_activity: float, amplitudes: Float64Array, severity: float, defect_index: int = 0
    ) -> Float64Array:
        """Return weights of shape (source_count,) that remove the fraction `severity` of a defect."""
        weights = np.zeros(self.source_count)
        factors = np.append(1.0, amplitudes)[: self.sources_per_defect]
        weights[self.get_defect_sources(defect_index)] = -severity * heart_activity * factors
        return weights

    def compute_anatomy_weights(self, amplitudes: Float64Array) -> Float64Array:
        """Return a row of weights for each organ and then each defect, with fixed mode `amplitudes`."""
        organs = [self.compute_background_weights(unit, amplitudes) for unit in np.eye(len(self.organs))]
        defects = [
            self.compute_signal_weights(1, amplitudes, -1, index) for index in range(len(self.defects))
        ]
        return np.array(organs + defects)


class Patient(NamedTuple):
    """The geometry of one anatomy."""

    settings: PatientSettings
    torso: Torso
    """Its `defect_centroid_mm` is the detector centre."""
    heart: Heart
    """A batch of one anatomy."""
    heart_scene: Scene
    """The solids of `Heart.ventricles`, then the defect regions."""
    digestive_scene: Scene
    """The gallbladder, then the segments of the gut."""
    defect_centroids_mm: Float64Array
    """(x, y, z), shape (defect_count, 3)."""


def build_patients(
    sizes: Sizes, settings: PatientSettings, heart_offsets_cm: Float64Array | None = None
) -> list[Patient]:
    """Build one patient per anatomy of `sizes`. For `heart_offsets_cm`, see `build_heart`."""
    hearts = build_heart(sizes, heart_offsets_cm)
    torsos = build_torsos(sizes, *settings.defects[0], heart_offsets_cm)
    defects, centroids = zip(*(hearts.build_defect(*shape) for shape in settings.defects), strict=True)
    heart_scenes = build_scenes([*hearts.ventricles, *defects])
    digestive_scenes = build_scenes(build_digestive_solids(sizes, hearts))
    centroids_mm = np.stack(centroids, axis=1)
    if settings.centre_on_ventricle:
        torsos = [
            _move_detector_centre(torso, centre) for torso, centre in zip(torsos, hearts.centre, strict=True)
        ]
    return [
        Patient(
            settings,
            torso,
            Heart(*(field[index : index + 1] for field in hearts)),
            heart_scenes[index],
            digestive_scenes[index],
            centroids_mm[index],
        )
        for index, torso in enumerate(torsos)
    ]


def _move_detector_centre(torso: Torso, centre_mm: Float64Array) -> Torso:
    shift_mm = abs(centre_mm[2] - torso.defect_centroid_mm[2])
    return torso._replace(defect_centroid_mm=centre_mm, half_length_mm=torso.half_length_mm + shift_mm)

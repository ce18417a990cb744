"""The map from a torso's nonlinear parameters to the projections of its sources."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.parametric.observer import Effort
from idealobs.engine.phantom.coarse_projector import project_torso_coarsely
from idealobs.engine.phantom.patient import DefectShape, Patient, PatientSettings, build_patients
from idealobs.engine.phantom.patient_projection import project_patient
from idealobs.engine.phantom.population import HEART_OFFSET_RANGES_CM, Sizes
from idealobs.engine.phantom.torso_geometry import Torso, build_torsos
from idealobs.engine.phantom.voxelization import project_torso
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.detector import Detector

SIZE_NAMES = Sizes._fields[1:]
"""The first nonlinear parameters, in order."""

_VOLUME_START_COUNT = 256
_PATIENT_VOLUME_START_COUNT = 128
_SLICE_START_COUNT = 1024
_MIN_DENSE_STEP_COUNT = 8
_MAX_DENSE_STEP_DEG = 3.1
"""Views at most this far apart are so similar that the search interpolates every second one."""
_SLICE_EFFORT = Effort(
    target_error=0.15, start_count=3, max_node_count=300, max_exact_count=2000, min_correction_count=192
)
"""Organs enter and leave a slice, so its posterior has more modes; but its projections are cheap."""


class TorsoScan(NamedTuple):
    """All that projections depend on, apart from the nonlinear parameters and the collimator."""

    wall: str
    extent: float
    camera: Camera
    settings: PatientSettings | None = None
    """Set by `from_settings`. Projections come from `project_patient`, or if None from `project_torso`."""
    detector: Detector = Detector()
    has_heart_offsets: bool = False
    model_scatter: bool = True
    """If False, projections hold only the primary photons inside the energy window."""

    @classmethod
    def from_settings(
        cls, settings: PatientSettings, camera: Camera, detector: Detector, has_heart_offsets: bool = False
    ) -> "TorsoScan":
        """Return the scan for `settings`. It uses `project_torso` if that can represent them."""
        wall, extent = settings.defects[0]
        has_default_settings = settings == PatientSettings(settings.defects[:1]) and detector == Detector()
        return cls(
            wall, extent, camera, None if has_default_settings else settings, detector, has_heart_offsets
        )

    @property
    def patient_settings(self) -> PatientSettings:
        """The settings that give the order of the sources."""
        return self.settings or PatientSettings((DefectShape(self.wall, self.extent),))

    @property
    def organs(self) -> tuple[str, ...]:
        return self.patient_settings.organs

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The nonlinear parameters, in order."""
        return (*SIZE_NAMES, *HEART_OFFSET_RANGES_CM) if self.has_heart_offsets else SIZE_NAMES

    @property
    def is_slice(self) -> bool:
        return self.camera.row_count is None

    @property
    def omits_scatter(self) -> bool:
        return self.detector.window is not None and not self.model_scatter

    @property
    def has_approximation(self) -> bool:
        """Whether `project_approximately` is coarse, omits uptake modes or interpolates views."""
        has_modes = self.patient_settings.mode_count > 0
        return not self.is_slice and (self.has_coarse_projector or has_modes or self._has_dense_views)

    @property
    def has_coarse_projector(self) -> bool:
        """Whether this is a volume that differs from a plain torso's only in its defects."""
        settings = self.patient_settings
        default_settings = PatientSettings(settings.defects, centre_on_ventricle=settings.centre_on_ventricle)
        return not self.is_slice and settings == default_settings and self.detector == Detector()

    @property
    def start_set_size(self) -> int:
        """The number of torsos that the start set should have."""
        if self.is_slice:
            return _SLICE_START_COUNT
        return _VOLUME_START_COUNT if self.has_coarse_projector else _PATIENT_VOLUME_START_COUNT

    @property
    def default_effort(self) -> Effort:
        return _SLICE_EFFORT if self.is_slice else Effort()

    def build_torsos(self, points: Float64Array) -> list[Torso]:
        """Return a torso for each row of `points`, whose columns are `parameter_names`."""
        if self.settings is not None:
            return [patient.torso for patient in self.build_patients(points)]
        sizes, offsets_cm = self._split_points(points)
        return build_torsos(sizes, self.wall, self.extent, offsets_cm)

    def build_patients(self, points: Float64Array) -> list[Patient]:
        """Return a patient for each row of `points`, whose columns are `parameter_names`."""
        sizes, offsets_cm = self._split_points(points)
        return build_patients(sizes, self.patient_settings, offsets_cm)

    def project(
        self,
        points: Float64Array,
        collimators: Sequence[ParallelHoles],
        approximate: bool = False,
        weights: Float64Array | None = None,
    ) -> Float32Array:
        """Return projections of shape (collimator_count, len(points), source_count, bin_count).

        `approximate` selects the coarse projector if `has_coarse_projector`. `weights`, of shape
        (sum_count, source_count), replaces the sources by weighted sums; it requires `settings`.
        """
        source_count = self.patient_settings.source_count if weights is None else len(weights)
        images = np.empty((len(collimators), len(points), source_count, *self.camera.image_shape), np.float32)
        if self.settings is None:
            if weights is not None or self.detector != Detector():
                raise ValueError("weights and detector require settings; use TorsoScan.from_settings.")
            project = project_torso_coarsely if approximate and not self.is_slice else project_torso
            for index, torso in enumerate(self.build_torsos(points)):
                images[:, index] = project(torso, self.camera, collimators)
        elif len(points) and approximate and self.has_coarse_projector and weights is None:
            for index, patient in enumerate(self.build_patients(points)):
                images[:, index] = project_torso_coarsely(
                    patient.torso, self.camera, collimators, patient.heart_scene
                )
        elif len(points):
            detector = replace(self.detector, window=None) if self.omits_scatter else self.detector
            for index, patient in enumerate(self.build_patients(points)):
                np.add(
                    *project_patient(patient, self.camera, collimators, detector, weights),
                    out=images[:, index],
                )
            if self.omits_scatter:
                images *= self.detector.primary_acceptance
        return images.reshape(*images.shape[:3], prod(self.camera.image_shape))

    def project_approximately(
        self, points: Float64Array, collimators: Sequence[ParallelHoles]
    ) -> Float32Array:
        """Return `project` for the search: if `has_approximation`, without the uptake modes' sources."""
        if self.settings is None or self.has_coarse_projector or not self.has_approximation:
            return self.project(points, collimators, approximate=True)
        scan = self._replace(settings=replace(self.settings, uptake_variation=None))
        if not self._has_dense_views:
            return scan.project(points, collimators)
        angles_deg, interpolation = _build_view_interpolation(self.camera.angles_deg)
        images = scan._replace(camera=self.camera._replace(angles_deg=angles_deg)).project(
            points, collimators
        )
        leading_shape = images.shape[:-1]
        return (interpolation @ images.reshape(*leading_shape, len(angles_deg), -1)).reshape(
            *leading_shape, -1
        )

    @property
    def _has_dense_views(self) -> bool:
        steps_deg = np.diff(self.camera.angles_deg)
        is_monotonic = abs(np.sign(steps_deg).sum()) == steps_deg.size
        return bool(
            steps_deg.size >= _MIN_DENSE_STEP_COUNT
            and is_monotonic
            and np.abs(steps_deg).max() <= _MAX_DENSE_STEP_DEG
        )

    def _split_points(self, points: Float64Array) -> tuple[Sizes, Float64Array | None]:
        # The sex affects a torso only through its sizes.
        sizes = Sizes(np.zeros(len(points), np.bool_), *points.T[: len(SIZE_NAMES)])
        return sizes, points[:, len(SIZE_NAMES) :] if self.has_heart_offsets else None


@lru_cache(maxsize=16)
def _build_view_interpolation(angles_deg: tuple[float, ...]) -> tuple[tuple[float, ...], Float32Array]:
    """Return every second angle and the last, and the matrix that interpolates all views from those."""
    from scipy.interpolate import CubicSpline  # Slow to import, and most cameras do not need it.

    knots_deg = tuple(sorted({*angles_deg[::2], angles_deg[-1]}))
    weights = CubicSpline(knots_deg, np.eye(len(knots_deg)))(angles_deg)
    # Subnormal products would slow the matrix multiplication.
    return knots_deg, np.where(np.abs(weights) > 1e-8, weights, 0).astype(np.float32)

"""Images of the slice through a generated torso's defect."""

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.phantom.patient import Patient
from idealobs.engine.phantom.patient_projection import voxelize_patient
from idealobs.engine.phantom.torso_geometry import Torso
from idealobs.engine.phantom.voxelization import (
    ORGANS,
    PIXEL_MM,
    SLICE_PIXEL_COUNT,
    compute_grid_shape,
    voxelize_torso,
)
from idealobs.engine.spect.projector import Volume
from idealobs.studies.models.anatomy.source import Activities
from idealobs.studies.models.base import LabeledImage


def voxelize_defect_slice(torso: Torso) -> Volume:
    """Voxelize the defect's slice as 256 x 256 pixels of 2 mm, or more if the torso is wider."""
    return voxelize_torso(torso, PIXEL_MM, _compute_slice_shape(torso))


def _compute_slice_shape(torso: Torso) -> tuple[int, int, int]:
    pixel_count = max(SLICE_PIXEL_COUNT, *compute_grid_shape(torso, PIXEL_MM))
    return 1, pixel_count, pixel_count


def render_torso_images(torso: Torso, activities: Activities, severity: float) -> list[LabeledImage]:
    """Return the activity and attenuation maps of the slice through the defect."""
    phantom = voxelize_defect_slice(torso)
    levels = [*(activities[organ] for organ in ORGANS), -severity * activities["heart"]]
    return _label_slice_images(np.tensordot(levels, phantom.sources[:, 0], axes=1), phantom)


def render_patient_images(
    patient: Patient, activities: Activities, amplitudes: Float64Array, severity: float, defect_index: int
) -> list[LabeledImage]:
    """As `render_torso_images`, with the uptake modes' `amplitudes` of shape (mode_count,)."""
    settings = patient.settings
    levels = np.array([activities[organ] for organ in settings.organs])
    weights = settings.compute_background_weights(levels, amplitudes)
    weights += settings.compute_signal_weights(activities["heart"], amplitudes, severity, defect_index)
    centred_torso = patient.torso._replace(defect_centroid_mm=patient.defect_centroids_mm[defect_index])
    patient = patient._replace(torso=centred_torso)
    phantom = voxelize_patient(patient, PIXEL_MM, _compute_slice_shape(patient.torso), weights[None])
    return _label_slice_images(phantom.sources[0, 0].astype(np.float64), phantom)


def _label_slice_images(activity: Float64Array, phantom: Volume) -> list[LabeledImage]:
    attenuation = 10 * phantom.attenuation_per_mm[0].astype(np.float64)
    axes = "patient's right to left (mm)", "front to back (mm)", (PIXEL_MM, PIXEL_MM)
    return [
        LabeledImage("Activity through the defect", activity, "activity", *axes),
        LabeledImage("Attenuation", attenuation, "attenuation (1/cm)", *axes),
    ]

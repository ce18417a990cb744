"""Example images and system metrics of a study that has not been submitted. Nothing is stored."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from idealobs.dashboard.charts.labels import format_design_name
from idealobs.studies.errors import attach_error_source
from idealobs.studies.execution.plan import Plan
from idealobs.studies.models.base import FileInspection, LabeledImage
from idealobs.studies.spec.formatting import get_swept_units
from idealobs.studies.spec.study import Study
from idealobs.studies.workspace import Workspace

_MAX_POINTS = 8
_MAX_SIDE_PIXELS = 512
_MAX_ASPECT_RATIO = 3

_METRIC_LABELS = {
    "fwhm_mm": "FWHM at 10 cm (mm)",
    "sensitivity_cpm_per_uci": "Sensitivity (cpm/µCi)",
    "penetration": "Septal penetration",
    "hole_diameter_mm": "Hole (mm)",
    "septal_thickness_mm": "Septa (mm)",
    "hole_length_mm": "Length (mm)",
    "width_pixels": "Blur width (pixels)",
    "height": "Height",
}


class Thumbnail(NamedTuple):
    image: LabeledImage
    source: str
    aspect: float


class Preview(NamedTuple):
    table: Sequence[Mapping[str, Any]] = ()
    galleries: Sequence[tuple[str, Sequence[Thumbnail]]] = ()
    notes: Sequence[str] = ()
    is_partial: bool = False
    """True if it shows only the data files, and so is current even while the form has errors."""


def build_plan_preview(plan: Plan) -> Preview:
    """Return metrics and images for up to `_MAX_POINTS` evenly spaced points of `plan`."""
    point_count = len(plan.study.points)
    indices = np.unique(np.linspace(0, point_count - 1, min(point_count, _MAX_POINTS)).round().astype(int))
    table, galleries, notes = [], [], list(plan.layout.caveats)
    for index in indices:
        point, model = plan.study.points[index], plan.scorers[index].model
        name = format_design_name({"system": point.system, **point.swept}, get_swept_units(plan.study))
        metrics = model.describe_system().metrics
        table.append(
            {"System": name} | {_METRIC_LABELS.get(key, key): value for key, value in metrics.items()}
        )
        with attach_error_source():
            galleries.append((name, [_create_thumbnail(image) for image in model.render_preview()]))
    if point_count > len(indices):
        notes.append(f"These are {len(indices)} of the study's {point_count} systems and sweep points.")
    return Preview(table, galleries, notes)


def build_import_preview(study: Study, workspace: Workspace) -> tuple[Preview, Study]:
    """Return the preview of the files that `study` would import, and the resolved study."""
    table, images, resolved = workspace.preview_imports(study)
    table["shape"] = table["shape"].str.replace(" ", "\N{NO-BREAK SPACE}")
    rows = table.rename(columns=str.capitalize).to_dict("records")
    return Preview(rows, [("Your data", [_create_thumbnail(image) for image in images])]), resolved


def build_inspection_preview(inspection: FileInspection) -> Preview:
    """Return the preview of data files whose study is not valid yet."""
    rows = inspection.table.rename(columns=lambda name: name[0].upper() + name[1:]).to_dict("records")
    thumbnails = [_create_thumbnail(image) for image in inspection.pictures]
    return Preview(rows, [("Your data", thumbnails)], is_partial=True)


def _create_thumbnail(image: LabeledImage) -> Thumbnail:
    from matplotlib.image import imsave

    height, width = image.values.shape
    png = BytesIO()
    imsave(
        png, image.values[:: height // _MAX_SIDE_PIXELS + 1, :: width // _MAX_SIDE_PIXELS + 1], cmap="gray"
    )
    aspect = width * image.pixel_size[0] / (height * image.pixel_size[1])
    source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
    return Thumbnail(image, source, min(max(aspect, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO))

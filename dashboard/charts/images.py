"""Greyscale images."""

import holoviews as hv
import numpy as np

from idealobs.dashboard.charts.backends import (
    CANVAS_OPTIONS,
    COLOR_BAR_OPTIONS,
    Chart,
    apply_options,
    escape_bokeh_text,
    escape_matplotlib_text,
    hash_structure,
)
from idealobs.studies.models.base import LabeledImage

_MAX_ASPECT_RATIO = 1.5


def picture(image: LabeledImage, size: int = 200) -> Chart:
    """Plot `image` with its first row at the top. Its longer side is `size` screen pixels."""
    values = np.asarray(image.values, dtype=np.float32)
    height, width = np.multiply(values.shape, image.pixel_size[::-1])
    # Clip the aspect ratio: a sinogram with few views would be too short for its axis labels.
    aspect = float(np.clip(width / height, 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO))
    shape = (values.shape, image.pixel_size, image.title, image.quantity)
    element = hv.Image(
        values[::-1], vdims=["value"], bounds=(0, 0, width, height), group=hash_structure(shape)
    )
    labels = {
        "title": image.title,
        "xlabel": image.x_label,
        "ylabel": image.y_label,
        "clabel": image.quantity,
    }
    # HoloViews passes a title through str.format.
    labels["title"] = labels["title"].replace("{", "{{").replace("}", "}}")
    shared = {"cmap": "gray", "colorbar": True, "invert_yaxis": True}
    return apply_options(
        element,
        {
            **shared,
            **{key: escape_bokeh_text(text) for key, text in labels.items()},
            "frame_width": round(size * min(aspect, 1)),
            "frame_height": round(size / max(aspect, 1)),
            "colorbar_opts": COLOR_BAR_OPTIONS,
            "hover_tooltips": [(image.x_label, "$x"), (image.y_label, "$y"), (image.quantity, "@image")],
            **CANVAS_OPTIONS,
            "toolbar": None,
            "default_tools": [],
            "shared_axes": False,
            "framewise": True,
        },
        {**shared, **{key: escape_matplotlib_text(text) for key, text in labels.items()}, "aspect": aspect},
    )

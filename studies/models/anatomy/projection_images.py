"""Projections as labelled 2-D images."""

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.studies.models.base import LabeledImage

_MAX_VIEWS = 6


def build_projection_image(title: str, image: Float64Array, quantity: str) -> LabeledImage:
    """Return a sinogram unchanged, or up to `_MAX_VIEWS` views of a volume stacked vertically."""
    if image.ndim <= 2:
        return LabeledImage(title, np.atleast_2d(image), quantity, "bin", "view")
    views = image.reshape(-1, *image.shape[-2:])
    stride = -(-len(views) // _MAX_VIEWS)
    label = "row, view by view" if stride == 1 else f"row, in one view of every {stride}"
    return LabeledImage(title, np.concatenate(views[::stride]), quantity, "bin", label)

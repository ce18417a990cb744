"""Images to score, from a file in any of the array formats."""

from pathlib import Path

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.formats import select_array
from idealobs.studies.importers.lazy_array import (
    FileError,
    Shape,
    check_values,
    format_shape,
    squeeze_shape,
    translate_read_errors,
)
from idealobs.studies.limits import Limit


def read_images(path: Path, image_shape: Shape, access: FileAccess | None = None) -> Float64Array:
    """Read one image or a stack, as float64 of shape (image_count, *image_shape)."""
    stored = select_array(path, access or FileAccess(), "images")
    actual, expected = squeeze_shape(stored.shape), squeeze_shape(image_shape)
    if expected not in (actual, actual[1:]):
        hint = "put the image index axis first" if actual[:-1] == expected else "check the system and file"
        raise FileError(
            path,
            f"the array is {format_shape(stored.shape)}, but this system's images are "
            f"{format_shape(image_shape)}, and a stack is N x {format_shape(image_shape)}; {hint}.",
        )
    with translate_read_errors(path):
        Limit.DATABASE_BYTES.check_amount(8 * stored.size)
    images = np.require(stored.read(), np.float64, ["C", "W"]).reshape(-1, *image_shape)
    check_values(path, "the stack of images", images, signed=True)
    return images

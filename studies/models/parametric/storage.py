"""Storing a `ParametricModel` from Python, and loading a system's model.

Only `store_model` writes a key with `CODE_PREFIX`, and only the Python API calls it. Uploads and imports get
other keys, so nothing that a dashboard user supplies is ever unpickled.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points

import cloudpickle
import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.model import ObjectModel
from idealobs.engine.parametric.start_set import get_start_points
from idealobs.engine.parametric.user_model import ParametricModel
from idealobs.studies.errors import InputError
from idealobs.studies.limits import Limit
from idealobs.studies.models.parametric import ENTRY_POINT_GROUP
from idealobs.studies.models.parametric.spec import ParametricSystem
from idealobs.studies.spec.section import format_suggestion
from idealobs.studies.store.array_store import CODE_PREFIX, ArrayStore, compute_content_key

_SAMPLE_COUNT = 4
_DIGEST_FORMAT = ".4g"
"""Coarse enough to ignore the rounding of another CPU type."""


def store_model(model: ParametricModel, arrays: ArrayStore) -> str:
    """Serialize `model` into `arrays`, and return its key."""
    serialized = np.frombuffer(cloudpickle.dumps(model), np.uint8)
    return arrays.put_imported_arrays({"pickle": serialized}, CODE_PREFIX)


def load_model(system: ParametricSystem, arrays: ArrayStore) -> ParametricModel:
    """Return the model of `system`. Raises `InputError` if it is not installed or not in `arrays`."""
    if system.code is None:
        entries = entry_points(group=ENTRY_POINT_GROUP)
        if system.model not in entries.names:
            hint = format_suggestion(str(system.model), sorted(entries.names)) if entries else "install one."
            raise InputError(f"No installed package has the parametric model {system.model!r}; {hint}")
    elif system.code not in arrays:
        raise InputError(f"The model of {system.name!r} is not in this store; submit it again from Python.")
    with report_model_errors(system.name):
        model = (
            pickle.loads(arrays[system.code]["pickle"].tobytes())
            if system.code
            else entries[str(system.model)].load()
        )
    if not isinstance(model, ParametricModel):
        raise InputError(f"The model of {system.name!r} is a {type(model).__name__}, not a ParametricModel.")
    return model


def compute_digest(model: ParametricModel, system_name: str) -> str:
    """Check `model` on a few objects, and hash its images, so that a changed function is a new study."""
    with report_model_errors(system_name):
        object_model = model.build_object_model()
        _, points = get_start_points(object_model.classes, object_model.nonlinear_count, range(_SAMPLE_COUNT))
        images: Float64Array = object_model.compute_components(points).astype(np.float64)
    Limit.PIXELS.check_amount(images.shape[-1], "systems")
    checksums = np.maximum([images, -images], 0) @ np.linspace(1, 2, images.shape[-1])
    noise_sample = model.noise.sample_image(np.full(object_model.image_shape, 10.0), np.random.default_rng(0))
    values = [*checksums.flat, np.linalg.norm(noise_sample - 10)]
    return compute_content_key(
        [[format(value, _DIGEST_FORMAT) for value in values], repr(model.priors), object_model.image_shape]
    )


def load_object_model(system: ParametricSystem, arrays: ArrayStore) -> ObjectModel:
    """Return the `ObjectModel` of `system`. Raises `InputError` if it has changed since submission."""
    model = load_model(system, arrays)
    if system.digest not in (None, compute_digest(model, system.name)):
        raise InputError(
            f"The model of {system.name!r} gives other images than when the study was submitted; restart any "
            "workers that imported an earlier version, and submit it as a new study."
        )
    return model.build_object_model()


@contextmanager
def report_model_errors(system_name: str) -> Iterator[None]:
    """Raise any error of the user's code as an `InputError`."""
    try:
        yield
    except Exception as error:
        raise InputError(f"The model of {system_name!r} failed: {type(error).__name__}: {error}") from error

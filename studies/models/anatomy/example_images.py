"""The example images of an anatomical system, for previews."""

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from idealobs.engine.noise import PoissonNoise
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.studies.grouping import group_by
from idealobs.studies.models.anatomy.projection_images import build_projection_image
from idealobs.studies.models.anatomy.spec.defect import list_defect_keys
from idealobs.studies.models.base import LabeledImage
from idealobs.studies.store.array_store import Arrays

if TYPE_CHECKING:
    from idealobs.studies.models.anatomy.model import AnatomyModel


def render_example(model: "AnatomyModel", example: Arrays) -> Sequence[LabeledImage]:
    """Return anatomy 0, its image and the signal at each location. `example` is its shard, in counts."""
    study, activities = model.study, model.mean_activities
    background = np.sum([activity * example[organ][0] for organ, activity in activities.items()], axis=0)
    first_variants = [
        group[0] for group in group_by(study.signal_variants, attrgetter("location_index")).values()
    ]
    defect_keys = list_defect_keys(study.defect_count)
    signals = [
        -severity * activities["heart"] * example[defect_keys[defect_index]][0].astype(np.float64)
        for defect_index, severity, _ in first_variants
    ]
    titles = [f"Candidate location: {name}" for name in study.location_names]
    image = PoissonNoise().sample_image(
        np.maximum(background + signals[0], 0), create_rng(study.seed, Stream.NOISE)
    )
    return [
        *model.source.render_object_images(0, activities, first_variants[0].severity),
        build_projection_image("Image", image, "counts"),
        *(
            build_projection_image(title if len(signals) > 1 else "Signal", signal, "expected counts")
            for title, signal in zip(titles, signals, strict=True)
        ),
    ]

"""The lumpy ideal observer of Kupinski, Hoppin, Clarkson and Barrett (2003)."""

import math

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.metropolis import MetropolisChain, MetropolisSettings
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.studies.errors import InputError
from idealobs.studies.models.base import Arm
from idealobs.studies.models.lumpy.observers.base import LumpyObserver, LumpySampler


class MetropolisObserver(LumpyObserver):
    """Its chain is initialized at the true lumps, so it cannot score external images."""

    def create_sampler(
        self, arm: Arm, case: int, image: Float64Array, true_centres: Float64Array | None
    ) -> LumpySampler:
        assert true_centres is not None
        study, ideal = self.model.study, self.model.study.ideal
        settings = MetropolisSettings(
            ideal.iterations,
            ideal.burn_in,
            ideal.step * study.background.width,
            ideal.flips,
            ideal.slots_per_lump,
            ideal.start_jitter,
            ideal.as_published,
        )
        rng = create_rng(study.seed, Stream.CHAIN, case, arm.repeat)
        return MetropolisChain(self.model.imaging, image, true_centres, settings, rng)

    def estimate_seconds_per_pair(self) -> float:
        ideal, pixel_count = self.model.study.ideal, math.prod(self.model.image_shape)
        return 2 * ideal.repeats * (ideal.iterations + ideal.burn_in) * max(5e-10 * pixel_count, 1.2e-6)

    def check_images(self, images: Float64Array) -> None:
        raise InputError(
            'ideal.method: "metropolis" starts at the true lumps, which these images lack; '
            "remove that key to use the default method."
        )

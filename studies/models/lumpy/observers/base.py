"""The base class of the lumpy ideal observers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.variant_sampler import VariantSampler
from idealobs.engine.mcmc.sampler import Sampler
from idealobs.studies.models.base import Arm, Inspection
from idealobs.studies.observers.iterative import ImageResult, ImageScoring, IterativeObserver
from idealobs.studies.observers.sampling import inspect_sampler, run_sampler

if TYPE_CHECKING:
    from idealobs.studies.models.lumpy.model import LumpyModel  # noqa: F401


class LumpySampler(Sampler, Protocol):
    """A sampler whose state is a set of lumps."""

    @property
    def centres(self) -> Float64Array:
        """The current lump centres in pixels, shape (lump_count, dimension_count)."""


class LumpyObserver(IterativeObserver["LumpyModel"]):
    """Runs one sampler for each case and arm."""

    @abstractmethod
    def create_sampler(
        self, arm: Arm, case: int, image: Float64Array, true_centres: Float64Array | None
    ) -> LumpySampler:
        """Return the sampler for `image`. `true_centres` is None for an external image."""

    def list_arms(self) -> Sequence[Arm]:
        repeats = range(self.model.study.ideal.repeats)
        return [Arm("ideal", repeat=repeat, true_ratio=True) for repeat in repeats]

    def inspect_case(self, case: int, arm: Arm) -> Iterator[Inspection]:
        model = self.model
        simulated = model.simulate_cases(range(case, case + 1))
        labeled_images = model.render_case(case, simulated)
        yield Inspection(labeled_images)
        sampler = self.create_sampler(arm, case, simulated.images[0], simulated.truths[0])

        def describe_state() -> Inspection:
            fitted = model.imaging.render_background(sampler.centres)
            return Inspection([*labeled_images, model.label_image("Fitted background", fitted, case=case)])

        yield from inspect_sampler(sampler, describe_state)

    def score_image(
        self, arm: Arm, case: int, image: Float64Array, truth: Float64Array | None
    ) -> ImageScoring:
        sampler = self.create_sampler(arm, case, image, truth)
        score = yield from run_sampler(sampler, case)
        if not isinstance(sampler, VariantSampler):
            return ImageResult(score)
        variant_scores = sampler.get_variant_scores()
        return ImageResult(score, variant_scores.log_rating, variant_scores.location_index)

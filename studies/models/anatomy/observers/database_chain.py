"""The ideal observer that samples the database with a Metropolis chain."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.metropolis import ChainProgress, ChainSettings, run_chain
from idealobs.engine.database.neighbours import NeighbourGraph, build_neighbour_graph
from idealobs.engine.database.protocols import DatabaseSelection, SampledDatabases
from idealobs.engine.mcmc.diagnostics import compute_split_rhat
from idealobs.engine.mcmc.sampler import Trace
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.engine.scores import Flag, RunningEstimate, Score
from idealobs.studies.models.anatomy.observers.database_sum import DatabaseSumObserver
from idealobs.studies.models.base import Inspection, LabeledImage, Scoring
from idealobs.studies.observers.base import get_score
from idealobs.studies.observers.sampling import inspect_sampler, run_sampler

_MAX_RHAT = 1.1
_MAX_STANDARD_ERRORS_FROM_SUM = 5
_SUM_TOLERANCE = 0.03
_MAX_STANDARD_ERROR = 0.3


class DatabaseSampler:
    """The `Sampler` of one database chain.

    A chain cannot detect anatomies that it never visited, so its result is checked against `sum_score`.
    """

    trace_quantity = "log of a block's mean background-known ratio"
    progress: ChainProgress

    def __init__(self, chain: Iterator[ChainProgress], settings: ChainSettings, sum_score: Score) -> None:
        self._chain, self._settings, self._sum_score = chain, settings, sum_score

    def score_image(self) -> Generator[RunningEstimate | None, None, Score]:
        for progress in self._chain:
            self.progress = progress
            yield (
                RunningEstimate(progress.iteration_count, progress.log_ratio)
                if progress.block_log_ratios.size
                else None
            )
        log_ratio, error, blocks = progress.log_ratio, progress.standard_error, progress.block_log_ratios
        tolerance = _MAX_STANDARD_ERRORS_FROM_SUM * error + _SUM_TOLERANCE
        differs_from_sum = abs(log_ratio - self._sum_score.log_ratio) > tolerance
        is_unconverged = np.ptp(blocks) > _SUM_TOLERANCE and compute_split_rhat(blocks) > _MAX_RHAT
        flag = self._sum_score.flag
        if is_unconverged or (differs_from_sum and not self._settings.as_published):
            flag |= Flag.STUCK
        return Score(log_ratio, error, flag | Flag.IMPRECISE if error > _MAX_STANDARD_ERROR else flag)

    @property
    def acceptance_rate(self) -> float:
        return self.progress.acceptance_rate

    def get_traces(self) -> Mapping[str, Trace]:
        trace = Trace()
        trace.append_values(self.progress.block_log_ratios)
        trace.stride *= self._settings.block_iterations
        return {"chain": trace}

    def get_block_log_ratios(self) -> Iterable[float]:
        return map(float, self.progress.block_log_ratios)


class DatabaseChainObserver(DatabaseSumObserver):
    """Has the arms of the sum, and replaces each sum by a chain's estimate."""

    def estimate_seconds_per_pair(self) -> float:
        iteration_count = len(self.choices) * (self._settings.iterations + self._settings.burn_in)
        seconds_per_iteration = 6e-8 + 4e-10 * prod(self.model.image_shape)
        return super().estimate_seconds_per_pair() + 2 * iteration_count * seconds_per_iteration

    def _score_chunk(self, draws: SampledDatabases, cases: range, images: Float64Array) -> Scoring:
        scores = yield from super()._score_chunk(draws, cases, images)
        for column, (case, image) in enumerate(zip(cases, images, strict=True)):
            for row, choice in enumerate(draws.selections):
                index = row, column
                sum_score = get_score(scores, *index)
                sampler = self._create_sampler(choice, draws.get_members(*index), case, image, sum_score)
                score = yield from run_sampler(sampler, case)
                scores.values[index], scores.errors[index], scores.flags[index] = score
        return scores

    def _inspect_image(
        self,
        draws: SampledDatabases,
        case: int,
        patient: int,
        image: Float64Array,
        labeled_images: Sequence[LabeledImage],
    ) -> Iterator[Inspection]:
        sum_score = get_score(self._compute_sums(0, draws, image[None])[0], 0, 0)
        sampler = self._create_sampler(draws.selections[0], draws.get_members(0, 0), case, image, sum_score)

        def describe_state() -> Inspection:
            anatomies, visit_counts = np.unique(sampler.progress.anatomy_indices, return_counts=True)
            frequencies = visit_counts / max(1, visit_counts.sum())
            return Inspection(
                [*labeled_images, self._label_fitted_background(sampler.progress.background)],
                likeliest=self._tabulate_anatomies(anatomies, frequencies, patient),
            )

        return inspect_sampler(sampler, describe_state)

    def _create_sampler(
        self, choice: DatabaseSelection, members: Int64Array, case: int, image: Float64Array, sum_score: Score
    ) -> DatabaseSampler:
        database, settings = self.model.database, self._settings
        is_whole_pool = len(members) == len(database.weights)
        neighbours = self._pool_neighbours if is_whole_pool else self._link_neighbours(members)
        if self.model.mapped_pool.sizes is None:
            settings = settings._replace(jump_share=1.0)
        rng = create_rng(self.model.study.seed, Stream.CHAIN, case, choice.size, choice.fixed_index)
        return DatabaseSampler(run_chain(database, neighbours, image, settings, rng), settings, sum_score)

    @cached_property
    def _settings(self) -> ChainSettings:
        return ChainSettings(**self.model.study.ideal.model_dump(include=set(ChainSettings._fields)))

    @cached_property
    def _pool_neighbours(self) -> NeighbourGraph:
        return self._link_neighbours(np.arange(len(self.model.database.weights)))

    def _link_neighbours(self, members: Int64Array) -> NeighbourGraph:
        """Return the proposal graph over the anatomy indices `members`."""
        weights, pool_sizes = self.model.database.weights[members], self.model.mapped_pool.sizes
        if weights.any():
            members, weights = members[weights > 0], weights[weights > 0]
        sizes = np.column_stack([members, members]) if pool_sizes is None else pool_sizes[members]
        return build_neighbour_graph(
            members, sizes.astype(np.float64), weights + 1e-300, self._settings.size_step
        )

"""The database paper's Metropolis chain: L is the mean of L_BKE over the signal-absent posterior.

An iteration updates one activity or one of two sizes. As published, a size takes a Gaussian step, the nearest
anatomy is proposed, and a normal prior on the sizes enters the acceptance ratio. That proposal is asymmetric,
so the chain weights anatomies by their Voronoi cells. It also drops the bins where the background is zero.
The corrected chain proposes along graph edges whose Hastings ratio is known, or jumps to any anatomy.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.activity import HEART, convert_to_activities
from idealobs.engine.database.database import Database, Projections
from idealobs.engine.database.deviance import (
    DevianceWorkspace,
    compute_half_deviance,
    compute_half_deviance_bounds,
    set_background,
    subtract_defect,
)
from idealobs.engine.database.likelihood import allocate_stack_buffer
from idealobs.engine.database.neighbours import NeighbourGraph, find_nearest_node
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.mcmc.diagnostics import estimate_effective_size
from idealobs.engine.noise import MIN_POISSON_MEAN

_BINS_PER_CALL = 200_000_000
_CENTRE, _PRECISION, _LOW, _HIGH, _IS_RATIO = range(5)
_LARGE_VALUE = 1e300
"""A finite substitute for infinity, which fastmath assumes does not occur."""


class ChainSettings(NamedTuple):
    """The chain's settings. The field names must equal the keys of a study file's `[ideal]` table."""

    iterations: int
    """After the burn-in. Rounded down to whole blocks."""
    burn_in: int
    block_iterations: int
    activity_step: float
    size_step: float
    """Both steps are in SDs of the prior."""
    jump_share: float
    as_published: bool


class ChainProgress(NamedTuple):
    """A chain's results so far, with one entry per block after the burn-in."""

    iteration_count: int
    """Includes the burn-in."""
    block_log_ratios: Float64Array
    """The log of each block's mean L_BKE."""
    anatomy_indices: Int64Array
    """The anatomy index at the end of each block."""
    acceptance_rate: float
    background: Float64Array
    """The most visited anatomy at its mean activities. During the burn-in, the latest state."""

    @property
    def log_ratio(self) -> float:
        return float(logsumexp(self.block_log_ratios)) - math.log(self.block_log_ratios.size)

    @property
    def standard_error(self) -> float:
        ratios = np.exp(self.block_log_ratios - self.log_ratio)
        # Outliers in the ratios mask slow autocorrelation, which the log ratios retain.
        return float(
            ratios.std()
            / math.sqrt(min(estimate_effective_size(ratios), estimate_effective_size(self.block_log_ratios)))
        )


class _Target(NamedTuple):
    workspace: DevianceWorkspace
    prior_table: Float64Array
    """For each organ: its prior's centre, precision and bounds, and whether it is a ratio."""
    steps: Float64Array
    log_priors: Float64Array
    half_deviance_bounds: Float64Array
    """Both have one entry per node of the `NeighbourGraph`."""
    severity: float
    stray_counts: float


def run_chain(
    database: Database,
    graph: NeighbourGraph,
    image: Float64Array,
    settings: ChainSettings,
    rng: np.random.Generator,
) -> Iterator[ChainProgress]:
    """Run a chain on `image` (counts, shape (bin_count,)), and yield its progress several times per second.

    The initial state is a random anatomy of `graph`, with activities sampled from the prior.
    """
    target, prior = _build_target(database, graph, image, settings), database.prior
    uptakes = prior.sample_uptakes(rng.random(target.steps.size))
    node_index, iteration_count, accepted_count = int(rng.integers(len(graph.anatomy_indices))), 0, 0
    blocks, anatomy_indices, activities = np.empty(0), np.empty(0, np.int64), np.empty((0, uptakes.size))
    for block_count, block_length in _schedule_blocks(settings, image.size):
        new_blocks, node_indices, block_uptakes, new_accepted_count = _run_blocks(
            database.projections, target, graph, settings, node_index, uptakes, block_count, block_length, rng
        )
        if iteration_count >= settings.burn_in:
            blocks = np.append(blocks, new_blocks)
            anatomy_indices = np.append(anatomy_indices, graph.anatomy_indices[node_indices])
            activities = np.concatenate([activities, convert_to_activities(block_uptakes, prior.is_ratio)])
            mode_index = int(np.bincount(anatomy_indices).argmax())
            fit = mode_index, activities[anatomy_indices == mode_index].mean(axis=0)
        else:
            fit = graph.anatomy_indices[node_indices[-1]], convert_to_activities(uptakes, prior.is_ratio)
        node_index = int(node_indices[-1])
        iteration_count = iteration_count + block_count * block_length
        accepted_count = accepted_count + new_accepted_count
        yield ChainProgress(
            iteration_count,
            blocks,
            anatomy_indices,
            accepted_count / iteration_count,
            database.compute_background(*fit),
        )


def _build_target(
    database: Database, graph: NeighbourGraph, image: Float64Array, settings: ChainSettings
) -> _Target:
    prior = database.prior
    centre, width, low, high = np.array(prior.distributions, dtype=np.float64).T.copy()
    prior_table = np.column_stack([centre, width**-2, low, high, prior.is_ratio])
    steps = (
        settings.activity_step
        * np.sqrt([distribution.variance for distribution in prior.distributions])
        * (high > low)
    )
    stray_counts = database.stray_counts + MIN_POISSON_MEAN
    if settings.as_published:
        # A bin with no background has the same term whatever the activities, so dropping it is
        # equivalent to a prior on the anatomy.
        terms = image * math.log(stray_counts) - stray_counts
        dropped = _sum_empty_bins(database.projections, graph.anatomy_indices, high, terms)
        log_priors = -0.5 * (graph.sizes.points**2).sum(axis=1) - dropped
    else:
        log_priors = np.log(np.maximum(database.weights[graph.anatomy_indices], np.finfo(float).tiny))
    lower_bounds = compute_half_deviance_bounds(database, graph.anatomy_indices, image)
    return _Target(
        DevianceWorkspace.from_image(image, database.severity),
        prior_table,
        steps,
        log_priors,
        lower_bounds,
        database.severity,
        stray_counts,
    )


@kernel
def _sum_empty_bins(
    projections: Projections, anatomy_indices: Int64Array, max_uptakes: Float64Array, terms: Float64Array
) -> Float64Array:
    """For each anatomy, sum `terms` over the bins whose background is zero even at `max_uptakes`."""
    sums = np.zeros(anatomy_indices.size)
    for node_index in range(anatomy_indices.size):
        for bin_index in range(terms.size):
            mean = 0.0
            for organ_index in range(len(projections) - 1):
                mean += (
                    max_uptakes[organ_index]
                    * projections[organ_index][anatomy_indices[node_index], bin_index]
                )
            sums[node_index] += terms[bin_index] * (mean == 0)
    return sums


def _schedule_blocks(settings: ChainSettings, bin_count: int) -> Iterator[tuple[int, int]]:
    """Yield (block count, iterations per block) for each kernel call."""
    iterations_per_call = max(1, _BINS_PER_CALL // (bin_count + 100))
    for start in range(0, settings.burn_in, iterations_per_call):
        yield 1, min(iterations_per_call, settings.burn_in - start)
    block_length = settings.block_iterations
    block_count = settings.iterations // block_length
    blocks_per_call = max(1, iterations_per_call // block_length)
    for start in range(0, block_count, blocks_per_call):
        yield min(blocks_per_call, block_count - start), block_length


@kernel
def _run_blocks(
    projections: Projections,
    target: _Target,
    graph: NeighbourGraph,
    settings: ChainSettings,
    node_index: int,
    uptakes: Float64Array,
    block_count: int,
    block_length: int,
    rng: np.random.Generator,
) -> tuple[Float64Array, Int64Array, Float64Array, int]:
    """Return each block's log mean L_BKE, final node index and final uptakes, and the acceptance count."""
    workspace, prior_table, steps, log_priors, lower_bounds, severity, stray_counts = target
    anatomy_indices, sizes, edge_offsets, edge_targets = graph
    organ_count, as_published = len(projections) - 1, settings.as_published
    estimates = np.empty(block_count)
    node_indices = np.empty(block_count, np.int64)
    block_uptakes = np.empty((block_count, organ_count))
    proposed_uptakes, activities = np.empty(organ_count), allocate_stack_buffer(projections, workspace.mean)
    log_posterior, log_ratio, accepted_count = -_LARGE_VALUE, 0.0, 0
    for block_index in range(block_count):
        max_log_ratio, total, term = log_ratio, 0.0, 1.0
        for _ in range(block_length):
            for i in range(organ_count):
                proposed_uptakes[i] = uptakes[i]
            move_index, proposed_index, hastings = int(rng.random() * (organ_count + 2)), node_index, 1.0
            if log_posterior == -_LARGE_VALUE:
                pass  # The first iteration of each call recomputes the current state's log posterior.
            elif move_index < organ_count:
                hastings = _propose_activity(
                    proposed_uptakes, move_index, steps[move_index] * rng.standard_normal(), prior_table
                )
            elif as_published:
                step = settings.size_step * rng.standard_normal()
                proposed_index = find_nearest_node(sizes, node_index, move_index - organ_count, step)
            elif rng.random() < settings.jump_share:
                proposed_index = _propose_jump(node_index, anatomy_indices.size, rng.random())
            else:
                degree = edge_offsets[node_index + 1] - edge_offsets[node_index]
                proposed_index = edge_targets[edge_offsets[node_index] + int(rng.random() * degree)]
                hastings = degree / (edge_offsets[proposed_index + 1] - edge_offsets[proposed_index])

            log_prior = (
                _set_activities(activities, organ_count, proposed_uptakes, prior_table)
                + log_priors[proposed_index]
            )
            log_hastings = 0.0 if hastings == 1 else math.log(hastings)
            max_half_deviance = log_prior - log_posterior + log_hastings + rng.standard_exponential()
            # The lower bound rejects most anatomies without loading their projections.
            if log_prior > -_LARGE_VALUE and lower_bounds[proposed_index] < max_half_deviance:
                anatomy_index = anatomy_indices[proposed_index]
                set_background(workspace, projections, anatomy_index, activities, stray_counts)
                half_deviance = compute_half_deviance(workspace)
                if half_deviance < max_half_deviance:
                    subtract_defect(
                        workspace, projections, anatomy_index, severity * activities[HEART], stray_counts
                    )
                    accepted_count += proposed_index != node_index or move_index < organ_count
                    node_index = proposed_index
                    log_posterior = log_prior - half_deviance
                    log_ratio = half_deviance - compute_half_deviance(workspace)
                    for i in range(organ_count):
                        uptakes[i] = proposed_uptakes[i]
                    if log_ratio > max_log_ratio or total == 0:
                        max_log_ratio, total = (
                            log_ratio,
                            total * math.exp(min(max_log_ratio - log_ratio, 0.0)),
                        )
                    term = math.exp(log_ratio - max_log_ratio)
            total += term
        estimates[block_index], node_indices[block_index] = (
            max_log_ratio + math.log(total / block_length),
            node_index,
        )
        for i in range(organ_count):
            block_uptakes[block_index, i] = uptakes[i]
    return estimates, node_indices, block_uptakes, accepted_count


@inline_kernel
def _propose_activity(
    uptakes: Float64Array, organ_index: int, step: float, prior_table: Float64Array
) -> float:
    """Change only the activity of `organ_index`, and return the Jacobian of that move in the uptakes."""
    previous, jacobian = uptakes[organ_index], 1.0
    uptakes[organ_index] += step
    if organ_index == HEART and uptakes[HEART] > 0:
        for i in range(uptakes.size):
            if prior_table[i, _IS_RATIO] and prior_table[i, _HIGH] > prior_table[i, _LOW]:
                uptakes[i] *= previous / uptakes[HEART]
                jacobian *= previous / uptakes[HEART]
    return jacobian


@inline_kernel
def _propose_jump(node_index: int, node_count: int, uniform: float) -> int:
    """Propose another node by a symmetric offset modulo `node_count`; small offsets are more probable."""
    distance = 1 + int(abs(2 * uniform - 1) ** 3 * (node_count // 2))
    return (node_index + (distance if uniform < 0.5 else -distance)) % node_count


@inline_kernel
def _set_activities(
    activities: Any, organ_count: int, uptakes: Float64Array, prior_table: Float64Array
) -> float:
    """Write the absolute activities to `activities`, and return the log prior of `uptakes`."""
    log_prior = 0.0
    for i in range(organ_count):
        activities[i] = uptakes[i] * (uptakes[HEART] if prior_table[i, _IS_RATIO] else 1.0)
        is_in_range = prior_table[i, _LOW] <= uptakes[i] <= prior_table[i, _HIGH]
        log_prior -= (
            prior_table[i, _PRECISION] * (uptakes[i] - prior_table[i, _CENTRE]) ** 2 / 2
            if is_in_range
            else 2 * _LARGE_VALUE
        )
    return log_prior

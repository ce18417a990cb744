"""Charts of one case's Markov chain."""

from itertools import cycle

import numpy as np
import pandas as pd

from idealobs.dashboard.charts.axes import Axis
from idealobs.dashboard.charts.backends import Chart
from idealobs.dashboard.charts.evidence import LOG_RATIO, draw_bins
from idealobs.dashboard.charts.labels import get_table_color
from idealobs.dashboard.charts.layers import ChartBuilder
from idealobs.dashboard.charts.style import HOVER_ONLY, Style, derive_shades

_ITERATION_AXIS = Axis("Iterations", padding=0.04)
_MAX_HOVER_POINTS = 300


def trace(traces: pd.DataFrame, quantity: str = "Value") -> Chart:
    """Plot `traces` (columns `chain`, `iterations` and `value`), with `quantity` as the y-axis label."""
    builder = ChartBuilder(_ITERATION_AXIS, Axis(quantity))
    chains = traces.groupby("chain", sort=False)
    for (name, chain), color in zip(chains, cycle(derive_shades(get_table_color(traces)))):
        builder.add_line(chain["iterations"], chain["value"], Style(color), 1)
        sampled_rows = chain.iloc[:: 1 + len(traces) // _MAX_HOVER_POINTS]
        hover = [
            f"{name}\nIteration {row.iterations:,}: {row.value:.4g}" for row in sampled_rows.itertuples()
        ]
        builder.add_points(sampled_rows["iterations"], sampled_rows["value"], HOVER_ONLY, hover)
        if len(chains) > 1:
            builder.add_legend_entry(name, Style(color, marker=""))
    return builder.build_chart()


def running_estimate(estimates: pd.DataFrame) -> Chart:
    """Plot `estimates` (columns `iterations` and `log_ratio`)."""
    # The Hamiltonian sampler counts leapfrog and mode-search steps, not iterations.
    builder = ChartBuilder(_ITERATION_AXIS._replace(label="Steps so far"), Axis(LOG_RATIO))
    style = Style(get_table_color(estimates), size=4)
    builder.add_line(estimates["iterations"], estimates["log_ratio"], style)
    sampled_rows = estimates.iloc[:: 1 + len(estimates) // _MAX_HOVER_POINTS]
    hover = [f"After {row.iterations:,} steps: {row.log_ratio:.4f}" for row in sampled_rows.itertuples()]
    builder.add_points(sampled_rows["iterations"], sampled_rows["log_ratio"], style, hover)
    return builder.build_chart()


def block_histogram(blocks: pd.DataFrame) -> Chart:
    """Plot a histogram of `blocks` (column `log_ratio`, one row for each block of iterations)."""
    values = blocks["log_ratio"][np.isfinite(blocks["log_ratio"])]
    counts, edges = np.histogram(values, min(max(round(len(values) ** 0.5), 5), 40))
    builder = ChartBuilder(Axis(f"{LOG_RATIO}, from one block", padding=0.04), Axis("Blocks", padding=0.04))
    draw_bins(builder, edges[:-1], edges[1:], counts, get_table_color(blocks), "blocks")
    return builder.build_chart()

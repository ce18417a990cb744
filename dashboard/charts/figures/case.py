"""The figures of one case: its images and its chain."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from idealobs.dashboard.charts import chain
from idealobs.dashboard.charts.backends import Chart
from idealobs.dashboard.charts.figures.figure import Figure
from idealobs.dashboard.charts.images import picture
from idealobs.dashboard.charts.labels import add_arm_columns
from idealobs.engine.scores import RunningEstimate
from idealobs.studies.models.base import Inspection, LabeledImage
from idealobs.studies.summary.labels import Row

MIN_RUNNING_ESTIMATE_COUNT = 4
"""Fewer estimates cannot show whether a chain has converged, so they get no figure."""


def build_image_figures(
    images: Sequence[LabeledImage], arm: Row | None = None, systems: Sequence[str] = ()
) -> Iterator[Figure]:
    """Yield a figure for each of `images`. Its table has the columns of `arm`, if given, then the pixels."""
    for index, image in enumerate(images, 1):
        table = pd.DataFrame(image.values).add_prefix("column_")
        table = add_arm_columns(table, arm, systems) if arm else table
        yield Figure(f"picture-{index}", image.title, "", table, partial(_draw_untitled_image, image))


def _draw_untitled_image(image: LabeledImage, table: pd.DataFrame) -> Chart:
    return picture(image._replace(title="", values=table.filter(regex="^column_").to_numpy()))


def build_running_estimate_figure(
    estimates: Sequence[RunningEstimate], title: str, arm: Row, systems: Sequence[str]
) -> Figure:
    return Figure(
        "running-estimate",
        title,
        "One image's log likelihood ratio as its chain runs. It should level off.",
        add_arm_columns(pd.DataFrame(estimates, columns=["iterations", "log_ratio"]), arm, systems),
        chain.running_estimate,
    )


def build_chain_figures(inspection: Inspection, arm: Row, systems: Sequence[str]) -> Iterator[Figure]:
    """Yield the trace, running estimate and block histogram, for those that `inspection` contains."""
    step = inspection.iterations_per_value
    traces = [
        pd.DataFrame({"chain": name, "iterations": step * np.arange(1, len(values) + 1), "value": values})
        for name, values in inspection.traces.items()
        if len(values)
    ]
    if traces:
        yield Figure(
            "trace",
            "Trace",
            "What the chain averages. A well-mixed chain looks like noise about one level, with no drift "
            "and no flat stretches.",
            add_arm_columns(pd.concat(traces, ignore_index=True), arm, systems),
            partial(chain.trace, quantity=inspection.trace_quantity),
        )
    if len(inspection.running) >= MIN_RUNNING_ESTIMATE_COUNT:
        yield build_running_estimate_figure(inspection.running, "Running estimate", arm, systems)
    if len(inspection.blocks):
        yield Figure(
            "block-estimates",
            "Block estimates",
            "The estimate from each block of iterations alone. A bell shape here means that the estimates of "
            "L are log-normal; two humps mean that the chain changed mode.",
            add_arm_columns(pd.DataFrame({"log_ratio": inspection.blocks}), arm, systems),
            chain.block_histogram,
        )

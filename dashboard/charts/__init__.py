"""Functions from tables to HoloViews charts, shared by pages, notebooks and exported files.

Charts have Bokeh options, and matplotlib options once `holoviews.extension("matplotlib")` has been called.
"""

from idealobs.dashboard.charts.auc import auc_by_database_size, auc_by_design, size_needed
from idealobs.dashboard.charts.chain import block_histogram, running_estimate, trace
from idealobs.dashboard.charts.evidence import (
    auc_by_pairs,
    check_by_pairs,
    departures_by_pairs,
    paired_differences,
    roc_curves,
    score_histograms,
)
from idealobs.dashboard.charts.figures import standard_figures
from idealobs.dashboard.charts.figures.figure import Figure
from idealobs.dashboard.charts.heatmaps import auc_by_design_and_size, auc_by_sweep
from idealobs.dashboard.charts.images import picture

__all__ = [
    "Figure",
    "auc_by_database_size",
    "auc_by_design",
    "auc_by_design_and_size",
    "auc_by_pairs",
    "auc_by_sweep",
    "block_histogram",
    "check_by_pairs",
    "departures_by_pairs",
    "paired_differences",
    "picture",
    "roc_curves",
    "running_estimate",
    "score_histograms",
    "size_needed",
    "standard_figures",
    "trace",
]

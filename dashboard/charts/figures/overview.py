"""The figures that compare a study's designs. They need only its summary."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pandas as pd

from idealobs.dashboard.charts import auc, heatmaps
from idealobs.dashboard.charts.axes import Axis
from idealobs.dashboard.charts.backends import Chart
from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.figure import Figure
from idealobs.dashboard.charts.labels import POPULATION, format_series_label, set_system_categories
from idealobs.studies.spec.formatting import format_setting_name
from idealobs.studies.summary.auc_estimates import FigureOfMerit
from idealobs.studies.summary.labels import format_settings

BOUNDS_CAPTION = (
    "Held out (the database lacks the patient) is a lower bound on the ideal AUC, and matched (it holds the "
    "patient) an upper one. A linear observer's AUC is a lower bound too."
)
FIGURES_OF_MERIT = {
    FigureOfMerit.AUC: (
        "auc",
        auc.AUC_AXIS,
        "AUC is the chance that a case with the signal outscores one without: 0.5 is a guess, 1 is perfect.",
    ),
    FigureOfMerit.LROC_AREA: (
        "lroc_auc",
        Axis("LROC area"),
        "The LROC area is the chance that a signal is localized correctly and outscores a case without one.",
    ),
    FigureOfMerit.DETECTABILITY: (
        "detectability",
        Axis("Detectability"),
        "Detectability is the RMS over patients of the signal-to-noise ratio. It does not saturate.",
    ),
}
"""Each one's column name, axis and definition."""


def build_overview_figures(
    arms: ArmTable, visible_arms: Sequence[int], selected_arm: int
) -> Iterator[Figure]:
    """Yield figures of `visible_arms`. Those that cannot show all take the slice through `selected_arm`."""
    ranked_by = arms.ranks.get(selected_arm, {}).get("ranked_by", FigureOfMerit.AUC)
    for name in sorted(FigureOfMerit, key=lambda name: name != ranked_by):
        yield from _build_design_figure(arms, visible_arms, selected_arm, name)
    if len(arms.keys) >= 2:
        yield _build_sweep_figure(arms, visible_arms, selected_arm)
    database_arms = [arm for arm in visible_arms if arms[arm]["database_size"]]
    if len({arms[arm]["database_size"] for arm in database_arms}) > 1:
        yield _build_database_size_figure(arms, visible_arms, selected_arm)
        if len({arms[arm]["point"] for arm in database_arms}) > 1:
            yield _build_design_and_size_figure(arms, database_arms, selected_arm)
        points = {
            arms[arm]["point"] for arm in arms.find_matching_arms(selected_arm, arms.keys[1:], database_arms)
        }
        sizes = arms.summary.sizes
        if len(sizes := sizes.loc[[arms[arm]["point"] in points for arm in sizes["arm"]]]):
            yield _build_size_needed_figure(arms, sizes, selected_arm)


def _format_slice(arms: ArmTable, arm: int, keys: Sequence[str]) -> str:
    return f", at {format_settings(arms[arm], keys, arms.units)}" if keys else ""


def _build_design_figure(
    arms: ArmTable, visible_arms: Sequence[int], selected_arm: int, name: FigureOfMerit
) -> Iterator[Figure]:
    """Yield the figure of the quantity `name` by design, if the summary has it."""
    column, y, definition = FIGURES_OF_MERIT[name]
    table = auc.select_largest_databases(
        arms.select_rows(arms.find_matching_arms(selected_arm, arms.keys[1:], visible_arms))
    )
    columns = [column + suffix for suffix in ("", "_low", "_high")]
    if name is FigureOfMerit.DETECTABILITY:
        table = table.merge(arms.summary.detectability_ranking[["arm", *columns]], on="arm")
    if name is not FigureOfMerit.AUC and (column not in table or table.empty):
        return
    ranked = {arm for arm, row in arms.ranks.items() if row["ranked_by"] == name}
    tied = (
        arms.tied & ranked & set(table["arm"][table["principal"] | table["bound"].isin(["lower", "upper"])])
    )
    sentences = [
        definition,
        "Bars are 95% intervals.",
        "A hexagon marks the designs that are statistically tied for the lead." if tied else "",
        BOUNDS_CAPTION if table["protocol"].isin(["held_out", "matched"]).any() else "",
    ]
    subject = f"against {format_setting_name(arms.keys[0])}" if arms.keys else "by system"
    plot = partial(auc.auc_by_design, best=arms.best & ranked, tied=tied, units=arms.units, y=y)
    yield Figure(
        f"{column.replace('_', '-')}-by-design",
        f"{name[0].upper()}{name[1:]} {subject}{_format_slice(arms, selected_arm, arms.keys[1:])}",
        " ".join(filter(None, sentences)),
        table,
        partial(plot_figure_of_merit, plot, name, column),
    )


def plot_figure_of_merit(
    plot: Callable[[pd.DataFrame], Chart], name: str, column: str, table: pd.DataFrame
) -> Chart:
    """Call `plot` with `column` and its interval in the place of the AUC's."""
    values = {"auc" + suffix: table[column + suffix] for suffix in ("", "_low", "_high")}
    return plot(table.assign(figure_of_merit=str(name), **values))


def _build_sweep_figure(arms: ArmTable, visible_arms: Sequence[int], selected_arm: int) -> Figure:
    matching_arms = arms.find_matching_arms(
        selected_arm, ["system", "observer", "protocol", *arms.keys[2:]], visible_arms
    )
    return Figure(
        "auc-by-sweep",
        f"AUC over the sweep: {arms[selected_arm]['system']}, {format_series_label(arms[selected_arm])}"
        f"{_format_slice(arms, selected_arm, arms.keys[2:])}",
        "Under each condition, ★ marks a firm best design and = the designs tied for the lead. More dose, "
        "or an easier task, is a condition and not a better design.",
        auc.select_largest_databases(arms.select_rows(matching_arms)),
        partial(heatmaps.auc_by_sweep, best=arms.best, tied=arms.tied, keys=arms.keys[:2], units=arms.units),
    )


def _build_database_size_figure(arms: ArmTable, visible_arms: Sequence[int], selected_arm: int) -> Figure:
    table = auc.select_size_curves(
        arms.select_rows(arms.find_matching_arms(selected_arm, arms.keys, visible_arms))
    )
    protocols = set(table["protocol"])
    sentences = [
        "The horizontal line, with its 95% band, is the ideal AUC for the whole population, which both "
        "bounds approach." * (POPULATION in protocols),
        "The ideal AUC lies in the band between held out and matched; where it closes, the database "
        "is large enough." * ({"held_out", "matched"} <= protocols),
        "A pooled database is a random subset, which may hold the patient." * ("pooled" in protocols),
        "Bars are 95% intervals.",
    ]
    return Figure(
        "auc-by-database-size",
        f"AUC against database size{_format_slice(arms, selected_arm, arms.keys)}",
        " ".join(filter(None, sentences)),
        table,
        partial(auc.auc_by_database_size, units=arms.units),
    )


def _build_design_and_size_figure(arms: ArmTable, database_arms: Sequence[int], selected_arm: int) -> Figure:
    # The matched AUC changes least with size, so it is drawn only if no other protocol is visible.
    candidates = [arm for arm in database_arms if arms[arm]["protocol"] != "matched"] or database_arms
    if selected_arm not in candidates:
        selected_arm = arms.select_default_arm(arms.find_matching_arms(selected_arm, ["point"], candidates))
    return Figure(
        "auc-by-design-and-size",
        f"Design by database size: {format_series_label(arms[selected_arm])}"
        f"{_format_slice(arms, selected_arm, arms.keys[1:])}",
        "If the brightest row changes from column to column, the ranking depends on the database's size.",
        arms.select_rows(
            arms.find_matching_arms(selected_arm, ["observer", "protocol", *arms.keys[1:]], database_arms)
        ),
        partial(heatmaps.auc_by_design_and_size, units=arms.units),
    )


def _build_size_needed_figure(arms: ArmTable, sizes: pd.DataFrame, selected_arm: int) -> Figure:
    reference = "the population's AUC" if (arms.table["protocol"] == POPULATION).any() else "each other"
    return Figure(
        "size-needed",
        f"Database size needed{_format_slice(arms, selected_arm, arms.keys[1:])}",
        "The smallest size tried from which the held-out and matched AUCs stay within "
        f"{arms.gap_tolerance:g} of {reference}. FWHM is the width of the system's blur.",
        set_system_categories(sizes.assign(observer="ideal", protocol="held out / matched"), arms.systems),
        partial(auc.size_needed, units=arms.units),
    )

"""The ranking of the designs under each condition, as HTML tables."""

from collections.abc import Sequence
from functools import partial

from markupsafe import Markup

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.labels import format_series_label, group_rows, to_records
from idealobs.dashboard.views.html import join_html, render_badge, render_paragraph, render_tag
from idealobs.dashboard.views.table import (
    Column,
    create_interval_column,
    create_number_column,
    create_text_column,
    render_table,
)
from idealobs.studies.summary.auc_estimates import FigureOfMerit
from idealobs.studies.summary.labels import Row, format_settings

RANKING_CAPTION = (
    "There is one table for each condition, with each AUC at the largest database. The rank and the paired "
    "difference are those of the first figure shown; intervals and ties allow for all the comparisons made."
)


def render_rankings(arms: ArmTable, visible_arms: Sequence[int], selected_arm: int) -> Markup:
    """Return a table of the ranked `visible_arms` for each condition, that of `selected_arm` first."""
    keys = arms.swept_keys.condition
    conditions = group_rows((arms[arm] for arm in visible_arms if arm in arms.ranks), *keys)
    conditions.sort(key=lambda rows: any(rows[0][key] != arms[selected_arm][key] for key in keys))
    reasons = {
        row["condition"] or "": f"Provisional: {row['reason']}." if row["reason"] else "Firm."
        for row in to_records(arms.summary.best)
    }
    return join_html(
        *(
            join_html(
                render_tag("h4", f"At {format_settings(rows[0], keys, arms.units)}") if keys else "",
                render_paragraph(reasons.get(format_settings(rows[0], keys, arms.units), ""), "muted"),
                _render_ranking(arms, rows),
            )
            for rows in conditions
        )
    )


def _render_ranking(arms: ArmTable, rows: Sequence[Row]) -> Markup:
    """Return one row for each design in `rows`, and one AUC column for each observer and protocol."""
    series = group_rows(rows, "observer", "protocol")
    series.sort(key=lambda group: not group[0]["principal"])
    records = sorted(
        ({**arms.ranks[row["arm"]], "point": row["point"]} for row in series[0]), key=lambda row: row["rank"]
    )
    name = records[0]["ranked_by"]
    is_by_auc, title = name == FigureOfMerit.AUC, name[0].upper() + name[1:]
    value_columns = (
        {}
        if is_by_auc
        else {
            f"{title}, {format_series_label(series[0][0])}": Column(
                lambda row: _render_value(arms, row["arm"], row["value"]), "nowrap"
            )
        }
    )
    auc_columns = {
        f"AUC, {format_series_label(group[0])}": Column(
            partial(_render_auc, arms, {row["point"]: row for row in group}), "nowrap"
        )
        for group in series
    }
    columns = {
        "Rank": create_number_column("rank", "d"),
        "Design": create_text_column("design")._replace(css_class="name"),
        **value_columns,
        **auc_columns,
        f"{title} minus the leader's": create_number_column("difference", "+.4f"),
        "Simultaneous 95% interval": create_interval_column("adjusted_low", "adjusted_high", "+.4f"),
    }
    no_difference = dict.fromkeys(("difference", "adjusted_low", "adjusted_high"))
    return render_table([row | no_difference if row["rank"] == 1 else row for row in records], columns)


def _render_auc(arms: ArmTable, rows_by_point: dict[int, Row], record: Row) -> str:
    if (row := rows_by_point.get(record["point"])) is None:
        return ""
    is_by_auc = arms.ranks[row["arm"]]["ranked_by"] == FigureOfMerit.AUC
    return _render_value(arms, row["arm"], row["auc"]) if is_by_auc else f"{row['auc']:.4f}"


def _render_value(arms: ArmTable, arm: int, value: float) -> str:
    """Return the `value` by which `arm` is ranked, with a badge for its standing."""
    if arms.ranks[arm]["rank"] > 1:
        status = "tied" if arm in arms.tied else ""
    else:
        status = "best" if arm in arms.best else "leads"
    return join_html(f"{value:.4f} ", render_badge(status))

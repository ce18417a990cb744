"""The LROC tables that the Results view and the report share."""

import pandas as pd

from idealobs.dashboard.views.table import (
    Column,
    Columns,
    create_interval_column,
    create_number_column,
    create_text_column,
)
from idealobs.studies.summary import Summary
from idealobs.studies.summary.auc_estimates import FigureOfMerit
from idealobs.studies.summary.labels import get_display_name

TITLES = {
    "lroc_ranking": "Ranking by LROC area",
    "lroc_areas": "LROC area of every arm",
    "lroc_rivals": "LROC area against the ideal observer",
    "locations": "Localization by location",
}

LROC_AREA_COLUMNS: Columns = {
    "LROC area": create_number_column("lroc_auc", ".4f"),
    "95% interval of the area": create_interval_column("lroc_auc_low", "lroc_auc_high", ".4f"),
}

_INTERVAL = create_interval_column("adjusted_low", "adjusted_high", "+.4f")
_COLUMNS: dict[str, Columns] = {
    "lroc_ranking": {
        "Rank": create_number_column("rank", "d"),
        "LROC area": create_number_column("lroc_auc", ".4f"),
        "Area minus the leader's": create_number_column("difference", "+.4f"),
        "Simultaneous 95% interval": _INTERVAL,
        "Standing": Column(lambda row: "leads" if row["rank"] == 1 else "tied" * row["tied"]),
    },
    "lroc_areas": {
        **LROC_AREA_COLUMNS,
        "Fraction localized": create_number_column("localized_fraction", ".3f"),
        "95% interval of the fraction": create_interval_column(
            "localized_fraction_low", "localized_fraction_high", ".3f"
        ),
    },
    "lroc_rivals": {
        "Area minus the ideal observer's": create_number_column("difference", "+.4f"),
        "Simultaneous 95% interval": _INTERVAL,
    },
    "locations": {
        "Location": create_text_column("location"),
        "Signal-present cases": create_number_column("cases", ","),
        "Fraction localized": create_number_column("localized_fraction", ".3f"),
        "Reports without a signal": create_number_column("absent_reports", ","),
    },
}


def list_localization_tables(
    summary: Summary, design_columns: Columns
) -> dict[str, tuple[pd.DataFrame, Columns]]:
    """Return the rows and columns for each key of `TITLES`; nothing if the signal's location is known."""
    if not summary.localization:
        return {}
    tables = {"lroc_areas": summary.arms, **summary.localization}
    ranking = tables["lroc_ranking"]
    no_difference = {
        name: ranking[name].where(ranking["rank"] > 1)
        for name in ("difference", "adjusted_low", "adjusted_high")
    }
    tables["lroc_ranking"] = ranking.assign(**no_difference)
    identity = {**design_columns, "Observer": create_text_column("observer", get_display_name)}
    identity["Protocol"] = create_text_column("protocol", get_display_name)
    identity["Anatomies"] = create_number_column("database_size", ",")
    if (summary.best["ranked_by"] == FigureOfMerit.LROC_AREA).any():  # The main ranking shows these arms.
        principal_arms = summary.arms["arm"][summary.arms["principal"]]
        tables["lroc_ranking"] = tables["lroc_ranking"][~ranking["arm"].isin(principal_arms)]
    return {name: (tables[name], {**identity, **_COLUMNS[name]}) for name in TITLES}

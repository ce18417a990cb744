"""The displayed columns of each table of a `Summary`."""

from collections.abc import Iterable

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.views.html import render_badge, render_tag
from idealobs.dashboard.views.table import (
    Column,
    Columns,
    create_interval_column,
    create_number_column,
    create_text_column,
)
from idealobs.studies.spec.formatting import Units, format_setting_label, format_setting_name, format_value
from idealobs.studies.summary.labels import Row, get_display_name


def build_design_columns(keys: Iterable[str], units: Units) -> dict[str, Column]:
    return {
        "System": create_text_column("system")._replace(css_class="name"),
        **{format_setting_label(key, units): create_text_column(key, format_value) for key in keys},
    }


def _render_verdict(row: Row) -> str:
    return render_tag("span", render_badge(row["verdict"]), title=row["reason"]) if row["verdict"] else ""


def _format_dose(dose: float | None) -> str:
    return "" if dose is None else format_value(float(f"{dose:.3g}"))


def _format_dose_interval(row: Row) -> str:
    return " to ".join(filter(None, (_format_dose(row["dose_low"]), _format_dose(row["dose_high"]))))


def _render_check_outcome(row: Row) -> str:
    return render_badge("failed" if row["failed"] else "passed") if row["judged"] else "not judged"


_IDENTITY: Columns = {
    "Observer": create_text_column("observer", get_display_name),
    "Protocol": create_text_column("protocol", get_display_name),
    "Anatomies": create_number_column("database_size", ","),
}
ARMS: Columns = {
    **_IDENTITY,
    "Bound": create_text_column("bound"),
    "Pairs": create_number_column("pairs", ","),
    "AUC": create_number_column("auc", ".4f"),
    "95% interval": create_interval_column("auc_low", "auc_high", ".4f"),
    "Sharper AUC": create_number_column("sharper_auc", ".4f"),
    "Efficiency": create_number_column("efficiency", ".0%"),
    "Flagged scores": create_number_column("flagged", ","),
    "Verdict": Column(_render_verdict),
}
SPREADS: Columns = {
    **_IDENTITY,
    "Repeats": create_number_column("repeats", ","),
    "Mean AUC": create_number_column("auc_mean", ".4f"),
    "SD of AUC": create_number_column("auc_sd", ".4f"),
    "Range of AUC": create_interval_column("auc_min", "auc_max", ".4f"),
}
CHECKS: Columns = {
    "Check": create_text_column("check"),
    "Value": create_number_column("value", ".4g"),
    "Standard error": create_number_column("standard_error", ".2g"),
    "Expected": create_number_column("expected", ".3g"),
    "z": create_number_column("z", "+.1f"),
    "Outcome": Column(_render_check_outcome),
}
AUDIT: Columns = {
    "Cases": create_number_column("cases", ","),
    "Mean difference in ln L": create_number_column("mean_difference", "+.3f"),
    "RMS difference in ln L": create_number_column("rms_difference", ".3f"),
    "Largest difference in ln L": create_number_column("largest_difference", ".3f"),
    "Within two standard errors": create_number_column("within_two_errors", ".0%"),
    "Disagreeing cases": create_number_column("disagreeing", ","),
}
FLAGGED: Columns = {
    "Case": create_number_column("case", "d"),
    "Signal": Column(lambda row: "present" if row["truth"] else "absent"),
    "Score": create_number_column("score", ".3f"),
    "Standard error": create_number_column("standard_error", ".3f"),
    "Flag": create_text_column("flag"),
}


def build_dose_columns(arms: ArmTable) -> Columns:
    """Return the columns of `summary.doses`, in the product of the units of the swept dose keys."""
    unit = " ".join(arms.units[key] or format_setting_name(key) for key in arms.swept_keys.dose)
    return {
        "Design": create_text_column("design"),
        **_IDENTITY,
        "Reference": create_text_column("reference"),
        f"Reference's dose ({unit})": create_number_column("reference_dose", ",.10g"),
        f"Equal dose ({unit})": Column(lambda row: _format_dose(row["dose"]), "number"),
        f"95% interval ({unit})": Column(_format_dose_interval, "number"),
        "Dose ratio": create_number_column("ratio", ".2f"),
        "Note": create_text_column("note"),
    }

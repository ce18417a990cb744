"""A study's report: one self-contained HTML file with its headline, figures, tables and settings."""

from base64 import b64encode
from collections.abc import Iterator
from importlib.resources import files

import pandas as pd
from markupsafe import Markup

from idealobs.dashboard.charts import Figure
from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.labels import to_records
from idealobs.dashboard.export.methods import build_methods_paragraph
from idealobs.dashboard.export.snapshot import ExportSnapshot, get_installed_versions
from idealobs.dashboard.views import columns
from idealobs.dashboard.views.glossary import render_glossary
from idealobs.dashboard.views.html import STYLESHEET, join_html, render_paragraph, render_tag
from idealobs.dashboard.views.localization import TITLES, list_localization_tables
from idealobs.dashboard.views.ranking import RANKING_CAPTION, render_rankings
from idealobs.dashboard.views.summary_html import render_headline, render_notes
from idealobs.dashboard.views.table import Columns, render_table
from idealobs.studies.control_characters import escape_control_characters
from idealobs.studies.handle import Handle

_MAX_ROWS = 1000

# The content security policy blocks scripts and network requests, whatever the page contains.
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)


def report_html(handle: Handle) -> str:
    """Return the report of the study `handle`, which may still be running."""
    export = ExportSnapshot.from_handle(handle)
    study = export.snapshot.study
    style = Markup(STYLESHEET + (files(__package__) / "report.css").read_text(encoding="utf-8"))
    body = render_tag(
        "body",
        render_tag("h1", study.name),
        *(render_paragraph(sentence, "warning") for sentence in export.warnings),
        render_tag(
            "section", render_headline(export.summary), render_notes(export.summary), css_class="answer"
        ),
        render_paragraph(study.notes, "notes"),
        _render_section(
            "Figures", render_tag("div", *map(_render_figure, export.build_figures()), css_class="figures")
        ),
        *_render_tables(export),
        _render_section("Methods", render_paragraph(build_methods_paragraph(export))),
        _render_section("Study file", render_tag("pre", export.study.to_toml())),
        _render_section("Record", _render_provenance(export), render_glossary()),
    )
    head = render_tag("head", _HEAD, render_tag("title", study.name), render_tag("style", style))
    return escape_control_characters(
        f"<!doctype html>\n{render_tag('html', head, body, lang='en')}\n", multiline=True
    )


def _render_section(title: str, *content: str) -> Markup:
    return render_tag("section", render_tag("h2", title), *content)


def _render_figure(figure: Figure) -> Markup:
    source = f"data:image/svg+xml;base64,{b64encode(figure.export('svg')).decode()}"
    image = Markup(render_tag("img", src=source, alt=figure.title).removesuffix("</img>"))
    return render_tag("figure", image, render_tag("figcaption", figure.caption, css_class="muted"))


def _render_tables(export: ExportSnapshot) -> Iterator[Markup]:
    summary = export.summary
    arms = ArmTable(export.snapshot.study, summary)
    design = columns.build_design_columns(arms.keys, arms.units)
    all_arms = arms.filter_arms({})
    default_arm = arms.select_default_arm(all_arms)
    if rankings := render_rankings(arms, all_arms, default_arm):
        yield _render_section(
            "Ranking",
            render_tag("div", rankings, css_class="table"),
            render_paragraph(RANKING_CAPTION, "muted"),
        )
    tables: dict[str, tuple[pd.DataFrame, Columns]] = {
        **{TITLES[name]: table for name, table in list_localization_tables(summary, design).items()},
        "Every arm": (summary.arms, {**design, **columns.ARMS}),
        "Dose for equal AUC": (summary.doses, columns.build_dose_columns(arms)),
        "From one fixed database to another": (summary.fixed_subsets, {**design, **columns.SPREADS}),
        "From one chain seed to another": (summary.chain_seeds, {**design, **columns.SPREADS}),
        f"Checks: {arms.format_name(default_arm)}": (
            summary.checks[summary.checks["arm"] == default_arm],
            columns.CHECKS,
        ),
        "Audit from the truth": (summary.audit, {**design, **columns.AUDIT}),
    }
    for title, (table, table_columns) in tables.items():
        if not table.empty:
            truncation_note = (
                f"These are the first {_MAX_ROWS:,} of {len(table):,} rows; `idealobs export` has them all."
            )
            yield _render_section(
                title,
                render_tag(
                    "div", render_table(to_records(table.head(_MAX_ROWS)), table_columns), css_class="table"
                ),
                render_paragraph(truncation_note * (len(table) > _MAX_ROWS), "muted"),
            )


def _render_provenance(export: ExportSnapshot) -> Markup:
    installed = ", ".join(f"{name} {version}" for name, version in get_installed_versions().items())
    provenance = export.provenance | {"exported_with": installed}
    return render_tag(
        "dl",
        *(
            join_html(render_tag("dt", key.replace("_", " ")), render_tag("dd", str(provenance[key])))
            for key in provenance
        ),
    )

"""A summary's text as HTML, for the Results view and the report."""

from markupsafe import Markup

from idealobs.dashboard.views.html import join_html, render_badge, render_paragraph, render_tag
from idealobs.studies.summary import Summary


def render_headline(summary: Summary) -> Markup:
    """Return the verdict badge, the pair count and the headline of `summary`."""
    count = len(summary.warnings)
    warning_count_text = f", with {count} warning{'s' * (count > 1)} below" if count else ""
    basis = render_tag(
        "span", f"from {summary.pairs:,} pairs of cases{warning_count_text}", css_class="muted"
    )
    return join_html(
        render_tag("p", render_badge(summary.verdict), basis), render_paragraph(summary.headline, "headline")
    )


def render_notes(summary: Summary) -> Markup:
    """Return the warnings, findings and caveats of `summary`, in that order."""
    return join_html(
        *(render_paragraph(warning, "warning") for warning in summary.warnings),
        render_tag("ul", *(render_tag("li", finding) for finding in summary.findings))
        if summary.findings
        else "",
        render_paragraph(" ".join(summary.caveats), "muted"),
    )

"""HTML fragments. Every string that is not `Markup` is escaped, so user input is never parsed as HTML."""

from importlib.resources import files
from typing import Any

from markupsafe import Markup

from idealobs.dashboard.panel_internals import TextUpdatePane

STYLESHEET = (files(__package__) / "views.css").read_text(encoding="utf-8")


def join_html(*fragments: str) -> Markup:
    return Markup().join(fragments)


def render_tag(name: str, *content: str, css_class: str = "", **attributes: str) -> Markup:
    """Return the element `name`. Attributes with an empty value are omitted."""
    attributes = {"class": css_class, **attributes}
    pairs = join_html(*(Markup(' {}="{}"').format(key, value) for key, value in attributes.items() if value))
    return Markup("<{0}{1}>{2}</{0}>").format(name, pairs, join_html(*content))


def render_paragraph(text: str, css_class: str = "") -> Markup:
    """Return a `p` element, or an empty string if `text` is empty."""
    return render_tag("p", text, css_class=css_class) if text else Markup()


def render_section_header(title: str, description: str = "") -> Markup:
    return join_html(render_tag("h2", title), render_paragraph(description, "muted"))


def render_badge(label: str) -> Markup:
    """Return a badge whose CSS class is derived from `label`, or an empty string if `label` is empty."""
    return render_tag("span", label, css_class=f"badge {label.replace(' ', '-')}") if label else Markup()


class HtmlPane(TextUpdatePane):
    """A pane styled by views.css, hidden while its content is empty."""

    def __init__(self, content: str = "", **params: Any) -> None:
        defaults = {"sizing_mode": "stretch_width", "margin": 0, "stylesheets": [STYLESHEET]}
        super().__init__(disable_math=True, **(defaults | params))  # type: ignore[no-untyped-call]
        self.set_content(content)

    def set_content(self, *content: str) -> None:
        markup = str(join_html(*content))
        self.param.update(object=markup, visible=bool(markup))

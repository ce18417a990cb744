"""Cards that show a figure's title, download buttons, chart and caption."""

import asyncio
import base64
from collections.abc import Callable, Iterable
from typing import Any

import panel as pn
import param

from idealobs.dashboard.charts.axes import FRAME_HEIGHT_PX
from idealobs.dashboard.charts.backends import Chart
from idealobs.dashboard.charts.figures.figure import FORMATS, Figure
from idealobs.dashboard.panel_internals import MessageComponent, is_server_session
from idealobs.dashboard.views.background_task import format_user_error
from idealobs.dashboard.views.html import STYLESHEET, HtmlPane, render_paragraph
from idealobs.dashboard.views.live_chart import NO_HIGHLIGHT, LiveChart

CARD_STYLES = {
    "border": "1px solid rgba(128, 128, 128, 0.28)",
    "border-radius": "8px",
    "padding": "12px 16px",
    "background": "var(--panel-surface-color)",
    "min-width": "0",
}
_STRETCH_HEIGHT_CSS = ":host { align-self: stretch !important; height: auto !important; }"


class CardHeader(MessageComponent):
    """A title with download buttons. Panel's FileDownload cannot send the same file twice."""

    title = param.String()
    formats = param.List(item_type=str)
    figure = param.String(doc="The name of the card's figure; empty for a table.")
    is_visible = param.Boolean(doc="Whether the card is within 150 px of the viewport.")

    _stylesheets = [STYLESHEET]  # noqa: RUF012
    _esm = """
    export function render({model, view}) {
      const header = document.createElement("header")
      const title = header.appendChild(document.createElement("h3"))
      const buttons = model.formats.map((format) => {
        const button = header.appendChild(document.createElement("button"))
        button.textContent = format.toUpperCase()
        button.onclick = () => model.send_msg(format)
        return button
      })
      const updateTitle = () => {
        title.textContent = model.title
        for (const button of buttons) {
          button.title = button.ariaLabel = `Download ${button.textContent}: ${model.title}`
        }
      }
      updateTitle()
      model.on("title", updateTitle)
      model.on("msg:custom", ({href, download}) => {
        Object.assign(document.createElement("a"), {href, download}).click()
      })
      if (model.figure) {
        header.dataset.figure = model.figure
        const reportVisibility = (entries) => { model.is_visible = entries.at(-1).isIntersecting }
        const observer = new IntersectionObserver(reportVisibility, {scrollMargin: "150px"})
        observer.observe(view.parent.el)
        model.on("remove", () => observer.disconnect())
      }
      return header
    }
    """

    def __init__(self, export: Callable[[str], tuple[str, bytes]], **params: Any) -> None:
        """`export` maps a format to the file's name and contents."""
        super().__init__(sizing_mode="stretch_width", margin=0, **params)  # type: ignore[no-untyped-call]
        self._export = export

    def receive_message(self, format: Any) -> None:
        async def send_file() -> None:
            name, contents = await asyncio.to_thread(self._export, format)
            href = f"data:{FORMATS[format]};base64,{base64.b64encode(contents).decode()}"
            self.send_message({"href": href, "download": name})

        pn.state.execute(send_file)


class FigureCard:
    """A figure that is drawn only while visible, and updated in place so that its zoom is kept."""

    def __init__(
        self, name: str, on_tap: Callable[[int], None] | None, basis_px: int, *, eager: bool
    ) -> None:
        self.figure: Figure | None = None
        self._drawn_figure: Figure | None = None
        self._chart: LiveChart | None = None
        self._is_draw_scheduled = False
        self._on_tap, self._highlighted_arm = on_tap, NO_HIGHLIGHT
        # Notebooks draw eagerly: the kernel may be busy or shut down when the user scrolls.
        self._lazy = is_server_session()
        self._header = CardHeader(self._export_figure, formats=list(FORMATS), figure=name, is_visible=eager)
        self._header.param.watch(lambda event: self._schedule_draw(), "is_visible")
        self._subtitle = HtmlPane()
        self._caption = HtmlPane(margin=(8, 0, 0, 0))
        self._chart_container = pn.Column(
            pn.Spacer(height=FRAME_HEIGHT_PX + 90),
            sizing_mode="stretch_width",
            margin=0,
            styles={"overflow-x": "auto"},
        )
        self._layout = pn.Column(
            *(self._header, self._subtitle, self._chart_container, self._caption),
            styles={**CARD_STYLES, "flex": f"1 1 {basis_px}px"},
            stylesheets=[_STRETCH_HEIGHT_CSS],
            margin=0,
            width_policy="max",
        )

    def show_figure(self, figure: Figure, highlighted_arm: int) -> None:
        self.figure, self._highlighted_arm = figure, highlighted_arm
        self._header.title = figure.title
        self._subtitle.set_content(render_paragraph(figure.subtitle, "muted"))
        self._caption.set_content(render_paragraph(figure.caption, "muted"))
        if self._chart:
            self._chart.highlight_arm(highlighted_arm)
        self._schedule_draw()

    def _schedule_draw(self) -> None:
        """Draw in a separate callback, so that text and tables are sent first."""
        if not self._is_draw_scheduled and (self._header.is_visible or not self._lazy):
            self._is_draw_scheduled = True
            pn.state.execute(self._draw_figure, schedule=True)

    def _draw_figure(self) -> None:
        figure, drawn, self._is_draw_scheduled = self.figure, self._drawn_figure, False
        if figure is None or (drawn and drawn.title == figure.title and drawn.table.equals(figure.table)):
            return
        self._drawn_figure = figure
        with pn.io.hold():
            try:
                self._show_chart(figure.name, figure.chart())
            except Exception as error:
                self._chart, self._chart_container[:] = (
                    None,
                    [HtmlPane(render_paragraph(format_user_error(error), "failure"))],
                )

    def _show_chart(self, name: str, chart: Chart) -> None:
        if not (self._chart and self._chart.replace_chart(chart)):
            self._chart = LiveChart(name, chart, self._on_tap, self._highlighted_arm)
            self._chart_container[:] = [self._chart]

    def _export_figure(self, format: str) -> tuple[str, bytes]:
        figure = self.figure
        assert figure
        return f"{figure.file_stem}.{format}", figure.export(format)

    def __panel__(self) -> pn.viewable.Viewable:
        return self._layout


class FigureGrid:
    """A wrapping row of cards, each `basis_px` wide or more if the window allows."""

    def __init__(
        self, on_tap: Callable[[int], None] | None = None, basis_px: int = 460, eager: int = 0
    ) -> None:
        """`on_tap` receives the arm of a tapped mark. The first `eager` cards start as visible."""
        self.cards: dict[str, FigureCard] = {}
        self._on_tap, self._basis_px, self._eager = on_tap, basis_px, eager
        self._layout = create_wrapping_row()

    def show_figures(self, figures: Iterable[Figure], highlighted_arm: int = NO_HIGHLIGHT) -> None:
        cards: dict[str, FigureCard] = {}
        for figure in figures:
            cards[figure.name] = self.cards.get(figure.name) or FigureCard(
                figure.name, self._on_tap, self._basis_px, eager=len(cards) < self._eager
            )
            cards[figure.name].show_figure(figure, highlighted_arm)
        if list(cards) != list(self.cards):
            self._layout.param.update(
                objects=[card.__panel__() for card in cards.values()], visible=bool(cards)
            )
        self.cards = cards

    def __panel__(self) -> pn.viewable.Viewable:
        return self._layout


def create_stack(*children: Any, **params: Any) -> pn.Column:
    """Return a column of `children` with uniform spacing."""
    return pn.Column(*children, sizing_mode="stretch_width", margin=0, styles={"gap": "16px"}, **params)


def create_wrapping_row() -> pn.Row:
    """Return an empty, hidden row whose children wrap."""
    styles = {"flex-wrap": "wrap", "gap": "16px"}
    return pn.Row(sizing_mode="stretch_width", margin=0, styles=styles, visible=False)

"""The live inspection of one case, which is rescored on the cluster."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import panel as pn
from markupsafe import Markup

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.case import build_chain_figures, build_image_figures
from idealobs.dashboard.charts.figures.figure import label_figures
from idealobs.dashboard.charts.labels import add_arm_columns, format_design_name
from idealobs.dashboard.panel_internals import MessageComponent
from idealobs.dashboard.views.card import CARD_STYLES, FigureGrid, create_stack
from idealobs.dashboard.views.glossary import render_term
from idealobs.dashboard.views.html import (
    STYLESHEET,
    HtmlPane,
    join_html,
    render_paragraph,
    render_section_header,
    render_tag,
)
from idealobs.dashboard.views.table import (
    TableCard,
    create_interval_column,
    create_number_column,
    create_text_column,
)
from idealobs.studies.errors import InputError
from idealobs.studies.handle import Handle, InspectionTask
from idealobs.studies.models.base import Inspection
from idealobs.studies.observers.registry import LINEAR_OBSERVERS
from idealobs.studies.summary.labels import Row, describe_arms

_POSTERIOR_COLUMNS = {
    "Parameter": create_text_column("parameter"),
    "True value": create_number_column("true_value", ",.4g"),
    "Posterior mean": create_number_column("mean", ",.4g"),
    "SD": create_number_column("sd", ".2g"),
    "95% interval": create_interval_column("low", "high", ",.4g"),
}


class CaseInput(MessageComponent):
    """A case number field with a submit button. Panel's IntInput ignores input after Enter."""

    _stylesheets = [STYLESHEET]  # noqa: RUF012
    _esm = """
    export function render({model}) {
      const form = document.createElement("form")
      form.innerHTML = `<label>Case <input inputmode="numeric" value="1" size="8" maxlength="12"></label>
        <button>Watch this case</button>`
      form.onsubmit = (event) => {
        event.preventDefault()
        model.send_msg(form.elements[0].value)
      }
      return form
    }
    """

    def __init__(self, on_submit: Callable[[str], None]) -> None:
        super().__init__(sizing_mode="stretch_width", margin=0)  # type: ignore[no-untyped-call]
        self._on_submit = on_submit

    def receive_message(self, message: Any) -> None:
        self._on_submit(str(message))


class CaseView:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._selection: tuple[ArmTable, int] | None = None
        self._task: InspectionTask | None = None
        self._inspection: Inspection | None = None
        self._title = self._arm_label = ""
        self._arm: Row = {}
        self.status = HtmlPane(styles=CARD_STYLES)
        self.images, self.chain = FigureGrid(basis_px=320), FigureGrid(basis_px=420)
        self.likeliest = TableCard("likeliest-anatomies", "The likeliest anatomies")
        self.posterior = TableCard("parameter-posterior", "The posterior of each parameter")
        help_text = "Even cases lack the signal and odd ones have it. The chosen arm scores the case again."
        self._layout = create_stack(
            HtmlPane(render_section_header("Look at one case", help_text)),
            CaseInput(self.start_inspection),
            *(self.status, self.images, self.chain, self.likeliest, self.posterior),
        )

    def set_arm(self, arms: ArmTable, arm: int) -> None:
        """Set the arm that scores the next case."""
        self._selection = arms, arm

    def start_inspection(self, case_text: str) -> None:
        """Cancel the current inspection, and start one for the case number in `case_text`."""
        assert self._selection
        self.cancel_inspection()
        self._task = self._inspection = None  # Otherwise its cancellation would overwrite an error message.
        arms, arm = self._selection
        self._arm = arms[arm]
        self._show_inspection(Inspection())
        try:
            case = _parse_case(case_text, 2 * self._handle.study.pairs)
            self._task = self._handle.inspect(self._arm["point"], case, arm)
        except InputError as error:
            self.status.set_content(render_paragraph(str(error), "failure"))
            return
        truth = "present" if case % 2 else "absent"
        self._title = f"Case {case}, signal {truth}: {format_design_name(self._arm, arms.units)}"
        self._arm_label = f"{arms.format_name(arm)}, case {case}"
        self._show_status("Waiting for a worker…")

    def poll_inspection(self) -> None:
        if (task := self._task) is None:
            return
        done = task.finished.done()  # Read first, so that the final value of `latest` is not missed.
        if (latest := task.latest) is not None and latest is not self._inspection:
            self._inspection = latest
            self._show_inspection(latest)
            self._show_status("" if latest.score else "Running…")
        if done:
            self._task = None
            if task.finished.cancelled():
                self._show_status("Stopped. Watch it again to see the rest.")
            elif error := task.finished.exception():
                self._show_status(f"The case could not be scored: {error}", "failure")

    def cancel_inspection(self) -> None:
        if self._task:
            self._task.finished.cancel()

    def _show_status(self, state: str, css_class: str = "muted") -> None:
        self.status.set_content(
            render_tag("h3", self._title),
            render_paragraph(describe_arms([self._arm]), "muted"),
            render_paragraph(state, css_class),
            _render_metrics(self._inspection or Inspection(), self._arm["observer"]),
        )

    def _show_inspection(self, inspection: Inspection) -> None:
        assert self._selection
        systems = self._selection[0].systems
        self.images.show_figures(
            label_figures(build_image_figures(inspection.pictures, self._arm, systems), self._arm_label)
        )
        self.chain.show_figures(
            label_figures(build_chain_figures(inspection, self._arm, systems), self._arm_label)
        )
        likeliest = pd.DataFrame(list(inspection.likeliest))
        columns = {_capitalize_label(name): create_number_column(name, ",.5g") for name in likeliest}
        self.likeliest.show_table(add_arm_columns(likeliest, self._arm, systems), columns, self._arm_label)
        rows = [
            dict(zip(("parameter", "true_value", "mean", "sd", "low", "high"), row, strict=True))
            for row in inspection.posterior
        ]
        posterior = add_arm_columns(pd.DataFrame(rows), self._arm, systems)
        self.posterior.show_table(posterior, _POSTERIOR_COLUMNS, self._arm_label)

    def __panel__(self) -> pn.viewable.Viewable:
        return self._layout


def _parse_case(text: str, case_count: int) -> int:
    if not (text.strip().isdecimal() and int(text) < case_count):
        raise InputError(f"Case must be a whole number from 0 to {case_count - 1}, got {text!r}.")
    return int(text)


def _capitalize_label(name: str) -> str:
    """Capitalize `name`, unless an underscore marks it as a column of the user's database."""
    return name if "_" in name else name[0].upper() + name[1:]


def _render_metrics(inspection: Inspection, observer: str) -> Markup:
    metrics = {}
    if score := inspection.score:
        error = f" ± {score.standard_error:.3f}" if score.standard_error else ""
        metrics["Score" if observer in LINEAR_OBSERVERS else "Log likelihood ratio"] = (
            f"{score.log_ratio:.3f}{error}"
        )
        metrics["Flag"] = score.flag.format_names() or "none"
    for name, value in inspection.diagnostics.items():
        metrics[_capitalize_label(name)] = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    items = (render_tag("div", render_term(name), render_tag("b", value)) for name, value in metrics.items())
    return render_tag("div", *items, css_class="readings") if metrics else join_html()

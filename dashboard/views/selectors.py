"""The widgets that edit a `Selection`."""

from collections.abc import Callable, Sequence

import panel as pn
import panel_material_ui as pmui
import param

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.views.card import create_wrapping_row
from idealobs.dashboard.views.selection import FILTER_COLUMNS, Selection
from idealobs.studies.summary.labels import get_display_name

CONTROL_OPTIONS = {"size": "small", "margin": (8, 0, 0, 0)}
_COMPACT_CSS = """
.MuiSelect-select { padding-block: 8.5px !important; min-height: 23px !important; }
label[data-shrink="false"] { top: -7px; }
"""
"""Imitates `size="small"`, which MultiChoice lacks."""


class ArmSelector:
    """A drop-down list of arms. It follows the leading design until the user selects an arm."""

    def __init__(self, selection: Selection, on_change: Callable[[], None]) -> None:
        self._selection, self._on_change = selection, on_change
        self._options: Sequence[int] = ()
        self._select = pmui.Select(label="Arm", sizing_mode="stretch_width", max_width=800, **CONTROL_OPTIONS)
        self._select.param.watch(self._handle_change, "value")
        self._is_updating = False

    @property
    def arm(self) -> int:
        return int(self._select.value)

    def set_options(self, arms: ArmTable, options: Sequence[int]) -> None:
        """List the arms `options` and show the current one, without calling `on_change`."""
        changes: dict[str, object] = {"value": self._selection.get_current_arm(arms, options)}
        if options != self._options:
            changes["options"] = {arms.format_name(arm): arm for arm in options}
        self._options, self._is_updating = options, True
        try:
            self._select.param.update(changes)
        finally:
            self._is_updating = False

    def select_arm(self, arm: int) -> None:
        if arm in self._options:
            self._selection.arm = self._select.value = arm

    def _handle_change(self, event: param.parameterized.Event) -> None:
        if not self._is_updating:
            self._selection.arm = event.new
            self._on_change()

    def __panel__(self) -> pn.viewable.Viewable:
        return self._select


class ArmFilters:
    """A multiple-choice filter for each of `FILTER_COLUMNS` that has more than one value."""

    def __init__(self, selection: Selection, on_change: Callable[[], None]) -> None:
        self._selection, self._on_change = selection, on_change
        self._arms: ArmTable | None = None
        self._layout = create_wrapping_row()

    def create_widgets(self, arms: ArmTable) -> None:
        """Create the widgets on the first call, and drop the filter values that `arms` lacks."""
        if self._arms:
            return
        self._arms, filters, widgets = arms, self._selection.filters, []
        for name in FILTER_COLUMNS:
            values = list(arms.table[name].dropna().unique())
            filters[name] = [value for value in values if value in filters.get(name, ())]
            if len(values) > 1:
                widget = pmui.MultiChoice(
                    label=f"Filter by {name}",
                    options={
                        value if name == "system" else get_display_name(value): value for value in values
                    },
                    value=filters[name],
                    sizing_mode="stretch_width",
                    width=None,  # A row's minimum width is the sum of its children's widths.
                    styles={"flex": "0 1 280px"},
                    margin=CONTROL_OPTIONS["margin"],
                    stylesheets=[_COMPACT_CSS],
                )
                widget.param.watch(lambda event, name=name: self._set_filter(name, event.new), "value")
                widgets.append(widget)
        self._layout.param.update(objects=widgets, visible=bool(widgets))

    def _set_filter(self, name: str, values: Sequence[str] | None) -> None:
        assert self._arms
        self._selection.filters[name] = list(values or ())
        if self._selection.arm not in self._selection.get_visible_arms(self._arms):
            self._selection.arm = None
        self._on_change()

    def __panel__(self) -> pn.viewable.Viewable:
        return self._layout

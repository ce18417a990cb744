"""The colors, markers and dashes of systems, observers and protocols."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any, NamedTuple

GREY = "#8a8f98"
"""For guide lines and legend entries; visible in both themes."""

# Okabe and Ito's palette, then Tol's, without the colors that lack contrast in either theme.
_PALETTE = (
    *("#1f83c4", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),
    *("#999933", "#aa4499", "#44aa99", "#cc6677"),
)

MATPLOTLIB_DASHES: dict[str, Any] = {"solid": "-", "dashed": "--", "dotted": ":", "dashdot": "-.", "": "none"}
MATPLOTLIB_MARKERS = {
    "circle": "o",
    "square": "s",
    "diamond": "d",
    "triangle": "^",
    "inverted_triangle": "v",
    "hex": "h",
    "plus": "P",
    "star": "*",
    "": "none",
}
POINTS_PER_PIXEL = 0.7


class Style(NamedTuple):
    """A mark's appearance. `marker` and `dash` are Bokeh names; an empty one is not drawn."""

    color: str = GREY
    marker: str = "circle"
    dash: str = "solid"
    filled: bool = True
    size: float = 9


GUIDE = Style(marker="", dash="dashed")
HOVER_ONLY = Style(marker="", size=12)
BEST = Style(marker="star", dash="", filled=False, size=34)
TIED = Style(marker="hex", dash="", filled=False, size=22)
"""Both enclose an arm's marker."""

SERIES_STYLES = {
    "ideal": Style(),
    "population": Style(size=11),
    "pooled": Style(),
    "held out": Style(marker="triangle", dash="dashed", size=10),
    "matched": Style(marker="inverted_triangle", dash="dotted", size=10),
    "background known": Style(marker="diamond", dash="dashdot", filled=False, size=12),
    "Hotelling": Style(marker="square", dash="dashdot", filled=False),
    "channelized Hotelling": Style(marker="triangle", dash="dashdot", filled=False),
    "non-prewhitening": Style(marker="inverted_triangle", dash="dashdot", filled=False),
}
"""By display name. Only the ideal observer has filled markers."""

_FALLBACK_STYLES = (
    Style(marker="hex", size=10),
    Style(marker="square", dash="dashed"),
    Style(marker="diamond", dash="dotted", size=12),
    Style(marker="triangle", dash="dashdot", size=10),
    Style(marker="plus", dash="dashed"),
    Style(marker="inverted_triangle", dash="dotted", size=10),
)


def assign_colors(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(_PALETTE)))


def derive_shades(color: str) -> list[str]:
    """Return four colors for the series of one system: `color`, grey, a lighter and a darker shade."""
    channels = bytes.fromhex(color[1:])
    lighter, darker = (bytes((3 * level + 2 * end) // 5 for level in channels) for end in (255, 0))
    return [color, GREY, f"#{lighter.hex()}", f"#{darker.hex()}"]


def assign_series_styles(names: Iterable[str]) -> dict[str, Style]:
    """Return the style of each of `names`. Those not in `SERIES_STYLES` cycle through fallback styles."""
    fallback_styles = cycle(
        [*_FALLBACK_STYLES, *(style._replace(filled=False) for style in _FALLBACK_STYLES)]
    )
    return {name: SERIES_STYLES.get(name) or next(fallback_styles) for name in names}

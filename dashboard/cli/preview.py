"""`idealobs preview`."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idealobs.dashboard.cli.output import show_table
from idealobs.studies.errors import InputError, attach_error_source

if TYPE_CHECKING:
    from idealobs.studies.models.base import LabeledImage

_MAX_COLUMNS = 5


def preview_data(
    source: Annotated[
        Path, typer.Argument(metavar="FILE", help="A study file that imports data, or one data file.")
    ],
    png: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the images as a PNG.")] = None,
) -> None:
    """Check your own projections, phantoms or images, and show their shapes and counts. Nothing is stored."""
    from idealobs.studies import preview as build_preview
    from idealobs.studies.store.data_directory import DataDirectory

    with attach_error_source(str(source)):
        table, images = build_preview(source, DataDirectory().arrays)
    show_table(table)
    if png:
        _save_images(images, png)


def _save_images(images: Sequence["LabeledImage"], path: Path) -> None:
    from matplotlib.figure import Figure

    if not images:
        raise InputError(f"{path}: no array has two axes to draw; omit --png.")
    column_count = min(len(images), _MAX_COLUMNS)
    row_count = ceil(len(images) / column_count)
    figure = Figure(figsize=(4.5 * column_count, 3.5 * row_count), layout="constrained")
    for subplot_index, image in enumerate(images, start=1):
        axes = figure.add_subplot(
            row_count, column_count, subplot_index, xlabel=image.x_label, ylabel=image.y_label
        )
        height, width = image.values.shape
        extent = 0, width * image.pixel_size[0], height * image.pixel_size[1], 0
        is_to_scale = image.x_label.endswith("(mm)")
        artist = axes.imshow(image.values, extent=extent, aspect="equal" if is_to_scale else "auto")
        axes.set_title(image.title, parse_math=False)
        figure.colorbar(artist).set_label(image.quantity, parse_math=False, size="small")
    try:
        figure.savefig(path, format="png")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name a file that can be written.") from None

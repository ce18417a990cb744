"""Sentence templates for the methods paragraph, which are merged across the points of a sweep."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from idealobs.studies.spec.formatting import format_list, format_value
from idealobs.studies.spec.study import Study

_MAX_LISTED_VALUES = 5

Value = float | str


class Sentence(NamedTuple):
    """A `str.format` template with its values at one point of a study."""

    template: str
    values: tuple[Value, ...]


def build_sentence(template: str, *values: Value) -> Sentence:
    """Return a sentence whose `template` has one `{}` for each of `values`."""
    return Sentence(template, values)


def escape_braces(text: str) -> str:
    """Escape `text` for use in a template. Points whose text differs get separate sentences."""
    return text.replace("{", "{{").replace("}", "}}")


def merge_sentences(points: Iterable[Iterable[Sentence]]) -> list[str]:
    """Format each distinct template once, with the values of all the `points` that use it."""
    values_by_template: dict[str, list[tuple[Value, ...]]] = {}
    index_by_template: dict[str, int] = {}
    for sentences in points:
        for index, (template, values) in enumerate(sentences):
            values_by_template.setdefault(template, []).append(values)
            index_by_template.setdefault(template, index)
    return [
        template.format(*map(_format_swept_values, zip(*values_by_template[template], strict=True)))
        for template in sorted(values_by_template, key=index_by_template.__getitem__)
    ]


def _format_swept_values(values: Sequence[Value]) -> str:
    numbers = sorted(value for value in values if not isinstance(value, str))
    texts = list(dict.fromkeys(map(format_value, numbers or values)))
    is_range = numbers and len(texts) > _MAX_LISTED_VALUES
    return f"{texts[0]} to {texts[-1]}" if is_range else format_alternatives(texts)


def format_alternatives(values: Iterable[Value]) -> str:
    """Format `values` as "10, 30 or 100"."""
    return format_list([format_value(value) for value in values], conjunction="or")


def round_derived_value(value: float) -> float:
    """Round `value`, which was computed from the settings, to four significant digits."""
    return float(f"{value:.4g}")


def describe_variants(point: Study) -> Iterator[Sentence]:
    """Describe how the observers of `point` treat the signal's variants; nothing for a known signal."""
    if (variant_count := len(point.variant_locations)) == 1:
        return
    yield build_sentence(
        "Each case had one of these {} variants with equal probability, unknown to the observers. "
        "Likelihood ratios were averaged over the variants.",
        variant_count,
    )
    if {"hotelling", "channelized_hotelling"} & set(point.observers):
        yield build_sentence(
            "Hotelling observers had one template for each variant, whose output served as its log "
            "likelihood ratio."
        )
    if "non_prewhitening" in point.observers:
        yield build_sentence("The non-prewhitening observer took its largest output over the variants.")
    if point.location_count > 1:
        yield build_sentence(
            "For LROC analysis, each observer reported its highest-rated location and that rating."
        )


def describe_poisson_noise(stray_counts: float | None) -> Sentence:
    """Describe Poisson noise with `stray_counts` per bin; None is the anatomy model's default."""
    if stray_counts is None:
        return build_sentence(
            "Noise was Poisson, with a thousandth of the mean bin added to each bin as stray counts."
        )
    if stray_counts:
        return build_sentence(
            "Noise was Poisson, with {} stray counts added to the mean of each bin.", stray_counts
        )
    return build_sentence("Noise was Poisson.")

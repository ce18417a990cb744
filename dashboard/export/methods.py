"""The methods paragraph of a paper, filled in from a study's settings."""

from collections.abc import Iterator

from idealobs.dashboard.export.snapshot import ExportSnapshot, get_installed_versions
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.models.text_templates import merge_sentences
from idealobs.studies.observers.registry import get_observer_type
from idealobs.studies.spec.formatting import format_list
from idealobs.studies.spec.study import Study
from idealobs.studies.summary.auc_estimates import FigureOfMerit


def build_methods_paragraph(record: ExportSnapshot) -> str:
    """Return the paragraph as plain text. It contains user-supplied names, unescaped."""
    study = record.snapshot.study
    return " ".join(
        [
            *merge_sentences(
                get_model_class(study.kind).describe_methods(point.study) for point in study.points
            ),
            *_describe_other_observers(study),
            *_describe_cases(record),
            *_describe_statistics(record),
            f"The study was analysed with idealobs {get_installed_versions()['idealobs']}, "
            f"from seed {study.seed}.",
        ]
    )


def _describe_other_observers(study: Study) -> Iterator[str]:
    observer_types = [get_observer_type(name) for name in study.observers]
    yield from filter(None, (observer_type.methods_text for observer_type in observer_types))
    if linear := [observer_type.display_name for observer_type in observer_types if observer_type.is_linear]:
        yield (
            f"The {format_list(linear)} template{'s were' if len(linear) > 1 else ' was'} computed from the "
            "model's exact moments, with no training images."
        )


def _describe_cases(record: ExportSnapshot) -> Iterator[str]:
    study, pairs = record.snapshot.study, record.summary.pairs
    if study.sweep:
        yield f"The study swept {format_list(list(study.sweep))}."
    shared = "; all systems imaged the same cases" if len(study.systems) > 1 else ""
    yield f"Each AUC rests on {pairs:,} signal-absent and {pairs:,} signal-present cases{shared}."
    if study.precision:
        yield (
            f"Sampling was set to stop once every 95% interval was narrower than {study.precision.width:g}, "
            f"or at {study.pairs:,} pairs."
        )


def _describe_statistics(record: ExportSnapshot) -> Iterator[str]:
    summary = record.summary
    yield "The AUC is the Wilcoxon statistic, with a 95% interval from DeLong's variance on the logit scale."
    if len(summary.ranking) or len(summary.rivals):
        yield "Differences in AUC were tested by DeLong's paired test, with Bonferroni's correction."
    if (summary.best["ranked_by"] == FigureOfMerit.LROC_AREA).any():
        yield "Designs were ranked by the area under the LROC curve, with the same intervals and tests."
    if len(summary.detectability_ranking):
        yield (
            "Where the best AUC exceeded 0.98, designs were ranked by detectability: the square root of the "
            "difference between the two classes' mean log likelihood ratios."
        )
    if summary.best["held_out_design"].any():
        yield (
            "A ranking was called firm only if the leader's lower bound on the ideal AUC significantly "
            "exceeded every other design's upper bound."
        )
    if summary.rivals["efficiency"].notna().any():
        yield "Efficiency is the squared ratio of an observer's detectability to the ideal observer's."
    if len(summary.checks):
        yield "The ideal observer's scores were checked against identities that a likelihood ratio must obey."
    if flagged := int(summary.arms["flagged"].sum()):
        yield f"Scores that their method flagged as unreliable ({flagged:,} in all) were kept."

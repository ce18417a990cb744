"""The interface through which a model contributes to the summaries of its studies."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from idealobs.studies.score_table import ScoreTable

if TYPE_CHECKING:
    from idealobs.studies.summary.auc_estimates import AucEstimates
    from idealobs.studies.summary.database_size import BoundGap, RequiredSize
    from idealobs.studies.summary.repeats import AucSpread


class ModelSection(NamedTuple):
    """A model's own sentences, and its rows of the `Summary` tables of the same names."""

    findings: Sequence[str] = ()
    headline_clause: str = ""
    """Appended to the headline of a study that has a single point."""
    gaps: "Sequence[BoundGap]" = ()
    sizes: "Sequence[RequiredSize]" = ()
    fixed_subsets: "Sequence[AucSpread]" = ()


class SummaryHooks:
    """Defaults that suit a model with independent backgrounds.

    A model names its subclass in `Study.summary_hooks`. That module must not import numba.
    """

    def __init__(self, table: ScoreTable) -> None:
        self.table = table

    def get_accuracy_hint(self, ideal_settings: Mapping[str, Any]) -> str:
        """Return a clause that states how to make scores more accurate, given the `[ideal]` table."""
        return "check the settings under [ideal]" if ideal_settings else "check the model's likelihood ratio"

    def is_database_exhaustive(self) -> bool:
        """Return whether a database holds the whole population, so that a matched AUC is exact."""
        return False

    def is_training_out_of_sample(self) -> bool:
        """Return whether linear observers never train on the patient, so that their AUC is a lower bound."""
        return True

    def is_training_cross_fitted(self) -> bool:
        """Return whether linear observers train on the other patients of the pool that they score."""
        return False

    def get_ranking_blocking_reason(self) -> str:
        """Return a clause that states why the designs are not comparable; empty if they are."""
        return ""

    def build_section(self, estimates: "AucEstimates") -> ModelSection:
        """Return the model's own part of the summary of `estimates`."""
        return ModelSection()


def create_summary_hooks(table: ScoreTable) -> SummaryHooks:
    """Instantiate the class that `table.study.summary_hooks` names, or the defaults if it names none."""
    class_name = table.study.summary_hooks
    hooks_class: type[SummaryHooks] = resolve_name(class_name) if class_name else SummaryHooks
    return hooks_class(table)

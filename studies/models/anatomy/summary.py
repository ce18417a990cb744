"""The anatomy model's contribution to summaries."""

from collections.abc import Mapping
from typing import Any, cast

from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.summary_database_size import build_database_size_section
from idealobs.studies.summary.auc_estimates import AucEstimates
from idealobs.studies.summary.hooks import ModelSection, SummaryHooks


class AnatomySummaryHooks(SummaryHooks):
    """What a summary must know about the pool of anatomies and the observer's database."""

    @property
    def _study(self) -> AnatomyStudy:
        return cast(AnatomyStudy, self.table.study)

    def get_accuracy_hint(self, ideal_settings: Mapping[str, Any]) -> str:
        if ideal_settings["method"] == "sum":
            has_population = "population" in self._study.protocols
            return (
                f"the {'observer' if has_population else 'sum'} has no setting to tune, "
                "so check that noise.stray_counts is small and run another seed"
            )
        if ideal_settings["as_published"]:
            return "the published chain is biased, so remove ideal.as_published"
        return "raise ideal.iterations, or remove ideal.method to use the default method"

    def is_database_exhaustive(self) -> bool:
        return self._study.pool_size == 1

    def is_training_out_of_sample(self) -> bool:
        # Score version 1 trained the templates on the test patients.
        return self.table.score_version != 1

    def is_training_cross_fitted(self) -> bool:
        return self._study.has_imports

    def get_ranking_blocking_reason(self) -> str:
        # Score version 1 rescaled each swept acquisition to the same counts.
        if self.table.score_version == 1 and self._study.sweeps_camera_at_fixed_counts:
            return "the designs had different scan times; run the study again"
        return ""

    def build_section(self, estimates: AucEstimates) -> ModelSection:
        return build_database_size_section(estimates)

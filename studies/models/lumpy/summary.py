"""The lumpy model's contribution to summaries."""

from collections.abc import Mapping
from typing import Any

from idealobs.studies.summary.hooks import SummaryHooks


class LumpySummaryHooks(SummaryHooks):
    """Hints that name the settings of the lumpy samplers."""

    def get_accuracy_hint(self, ideal_settings: Mapping[str, Any]) -> str:
        if ideal_settings["as_published"]:
            return "the published chain is biased, so remove ideal.as_published"
        if ideal_settings["method"] == "metropolis":
            return "raise ideal.iterations, or remove ideal.method to use the default method"
        return "raise ideal.budget or lower ideal.target_error"

"""The stored scores of studies, and the summaries made from them."""

import json
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd

from idealobs.engine.scores import LOCALIZATION_DTYPE, LocalizedScores, Scores
from idealobs.studies.control_characters import escape_control_characters
from idealobs.studies.execution.plan import SCORER_KEY, Batch, Layout
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore
from idealobs.studies.store.database import Database
from idealobs.studies.summary import SUMMARY_VERSION, Summary

_PACKED = np.dtype([("value", "<f8"), ("error", "<f4"), ("flag", "u1")])
_MISSING_WEIGHTS = (
    "This study's imported arrays are missing from the store, so its intervals omit the sampling of the pool."
)


class Results:
    """Scores are append-only. If a batch is stored twice, the first copy is kept."""

    def __init__(self, database: Database, arrays: ArrayStore) -> None:
        self._database, self._arrays = database, arrays
        # Parsed once for all viewers.
        self.get_summary = lru_cache(maxsize=64)(self._read_summary)

    def add_batches(self, study_id: str, finished: Iterable[tuple[Batch, Scores]]) -> None:
        rows = [
            (
                study_id,
                batch.point,
                batch.cases.start,
                len(batch.cases),
                _pack_scores(s),
                _pack_localizations(s),
            )
            for batch, s in finished
        ]
        with self._database.open_transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?, ?, ?)", rows)

    def list_batches(self, study_id: str) -> set[Batch]:
        rows = self._database.execute(
            "SELECT point, first_case, cases FROM batches WHERE study = ?", [study_id]
        )
        return {Batch(point, range(first, first + cases)) for point, first, cases in rows}

    def get_layout(self, study_id: str) -> Layout:
        (text,) = self._database.execute("SELECT layout FROM layouts WHERE study = ?", [study_id])[0]
        return Layout(*json.loads(text))

    def read_score_table(self, study_id: str, study: Study, pairs: int) -> ScoreTable:
        """Return the scores of the first `pairs` pairs. Those of a missing batch are 0."""
        layout = self.get_layout(study_id)
        arms = pd.DataFrame(layout.arms).astype({"database_size": "Int64"})
        # The layout has the systems' names as submitted, and `study` has them escaped.
        names = zip(arms["system"].unique(), (system.name for system in study.systems), strict=True)
        arms["system"] = arms["system"].map(dict(names))
        arms = arms.drop(columns=SCORER_KEY, errors="ignore")
        scorer_indices = [row.get(SCORER_KEY, row["point"]) for row in layout.arms]
        first_arm = np.searchsorted(scorer_indices, np.arange(scorer_indices[-1] + 1))
        packed = np.zeros((len(arms), 2 * pairs), _PACKED)
        localizations = np.zeros(packed.shape if study.location_count > 1 else 0, LOCALIZATION_DTYPE)
        for point, first, cases, blob, localization_blob in self._database.execute(
            "SELECT point, first_case, cases, scores, localizations FROM batches "
            "WHERE study = ? AND first_case < ?",
            [study_id, 2 * pairs],
        ):
            batch = np.frombuffer(blob, _PACKED).reshape(-1, cases)[:, : 2 * pairs - first]
            index = np.s_[first_arm[point] : first_arm[point] + len(batch), first : first + cases]
            packed[index] = batch
            if localization_blob is not None:
                stored = np.frombuffer(localization_blob, LOCALIZATION_DTYPE).reshape(-1, cases)
                localizations[index] = stored[:, : batch.shape[1]]
        scores = Scores(packed["value"].copy(), packed["error"].astype(np.float64), packed["flag"].copy())
        if study.location_count > 1:
            scores = LocalizedScores.from_scores(scores, localizations)
        (version,) = self._database.execute("SELECT score_version FROM studies WHERE id = ?", [study_id])[0]
        model = get_model_class(study.kind)
        caveats = [
            *model.get_version_caveats(study, version),
            *map(escape_control_characters, layout.caveats),
        ]
        try:
            patients = model.get_patients(study, self._arrays, 2 * pairs)
        except FileNotFoundError:
            patients, caveats = None, [_MISSING_WEIGHTS, *caveats]
        auxiliary_arm_count = sum(SCORER_KEY in row for row in layout.arms)
        return ScoreTable(study, arms, scores, caveats, patients, version, auxiliary_arm_count)

    def set_summary(self, study_id: str, summary: Summary) -> None:
        text = summary.to_json()
        with self._database.open_transaction() as connection:
            connection.execute("REPLACE INTO summaries VALUES (?, ?, ?)", [study_id, SUMMARY_VERSION, text])
            connection.execute(
                "UPDATE studies SET pairs_done = ?, headline = ?, revision = revision + 1 WHERE id = ?",
                [summary.pairs, summary.headline, study_id],
            )

    def clear_outdated_headlines(self) -> list[str]:
        """Erase the headlines of summaries of another `SUMMARY_VERSION`, and return their studies' ids."""
        rows = self._database.execute("SELECT study FROM summaries WHERE version != ?", [SUMMARY_VERSION])
        study_ids = [row["study"] for row in rows]
        for study_id in study_ids:
            self._database.execute("UPDATE studies SET headline = '' WHERE id = ?", [study_id])
        return study_ids

    def _read_summary(self, study_id: str, revision: int) -> Summary | None:
        """Return the summary at `revision` or later, or None if it has another `SUMMARY_VERSION`."""
        rows = self._database.execute(
            "SELECT summary FROM summaries WHERE study = ? AND version = ?", [study_id, SUMMARY_VERSION]
        )
        return Summary.from_json(rows[0]["summary"]) if rows else None


def _pack_scores(scores: Scores) -> bytes:
    packed = np.empty(scores.values.shape, _PACKED)
    packed["value"], packed["error"], packed["flag"] = scores
    return packed.tobytes()


def _pack_localizations(scores: Scores) -> bytes | None:
    return scores.localizations.tobytes() if isinstance(scores, LocalizedScores) else None

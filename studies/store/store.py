"""Studies and their states."""

import json
import math
import secrets
import sqlite3
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from idealobs.studies.control_characters import escape_control_characters
from idealobs.studies.errors import InputError, StudyNotFoundError
from idealobs.studies.execution.plan import Layout
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.spec.study import MAX_SYSTEM_NAME_LENGTH, Study
from idealobs.studies.store.array_store import find_imported_keys
from idealobs.studies.store.backup import write_backup
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database
from idealobs.studies.store.results import Results
from idealobs.studies.store.snapshot import Progress, Snapshot, State, StudyRecord
from idealobs.studies.summary import compute_summary

_HEARTBEAT_TIMEOUT_SECONDS = 15
_RESERVE_BYTES = 1 << 19
_PROGRESS, _RECORD = TypeAdapter(Progress), TypeAdapter(StudyRecord)
_get_creation_time = attrgetter("created")

_PLAIN_COLUMNS = "id name notes owner kind score_version failure pairs pairs_done headline revision"
_RECORD_EXPRESSIONS = {column: column for column in _PLAIN_COLUMNS.split()} | {
    "created": "printf('%!.17g', created)",  # JSON would round it.
    "progress": "json(progress)",
    "state": f"""CASE WHEN state = 'running' AND NOT for_server
        AND :now - json_extract(progress, '$.updated') > {_HEARTBEAT_TIMEOUT_SECONDS}
        THEN '{State.INTERRUPTED}' ELSE state END""",
}
_AS_JSON = "json_object({})".format(
    ", ".join(f"'{name}', {value}" for name, value in _RECORD_EXPRESSIONS.items())
)
"""SQL for a `StudyRecord` as one line of JSON."""


class Attempt(NamedTuple):
    """One execution of a study. `number` increments on each start; a stale attempt cannot end it."""

    study_id: str
    number: int


class Store:
    """Safe to use from several threads and processes at once."""

    def __init__(self, home: DataDirectory) -> None:
        self.home = home
        self.database = Database(home)
        self.results = Results(self.database, home.arrays)
        # Deleting this file frees enough space to record a disk-full failure.
        self._reserve = self.database.path.with_name("reserve")
        for study_id in self.results.clear_outdated_headlines():
            # A study that cannot be restored reports that when it is opened, and must not lock out the rest.
            with suppress(InputError):
                self.get_snapshot(study_id)
        self._records_by_json: dict[str, StudyRecord] = {}
        self._records_time, self._records_lock = -math.inf, threading.Lock()

    def create_study(
        self, study: Study, layout: Layout, owner: str, score_version: int, seed_from: str = ""
    ) -> str:
        """Store a paused study, with a copy of the scores of `seed_from`, and return its id."""
        row = _build_setting_columns(study) | {
            "id": secrets.token_hex(4),
            "owner": owner,
            "created": time.time(),
            "kind": study.kind,
            "score_version": score_version,
            "fingerprint": study.fingerprint,
            "state": State.PAUSED,
        }
        with self.database.open_transaction() as connection:
            connection.execute(f"INSERT INTO studies ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
            connection.execute("INSERT INTO layouts VALUES (?, ?)", [row["id"], json.dumps(layout)])
            connection.execute(
                "INSERT INTO batches SELECT ?, point, first_case, cases, scores, localizations "
                "FROM batches WHERE study = ?",
                [row["id"], seed_from],
            )
        return str(row["id"])

    def find_latest_study(self, owner: str, fingerprint: str, score_version: int) -> StudyRecord | None:
        found = self._query_json_records(
            "WHERE owner = :owner COLLATE NOCASE AND fingerprint = :fingerprint AND score_version = :version",
            owner=owner,
            fingerprint=fingerprint,
            version=score_version,
        )
        return max(map(_parse_record, found), key=_get_creation_time, default=None)

    def list_study_records(self, max_age_seconds: float = 0) -> list[StudyRecord]:
        """Return every study, the newest first. A read within the last `max_age_seconds` is reused."""
        with self._records_lock:
            if (now := time.monotonic()) - self._records_time >= max_age_seconds:
                # Every open tab polls this list, so only the records that have changed are parsed again.
                self._records_by_json = {
                    text: self._records_by_json.get(text) or _parse_record(text)
                    for text in self._query_json_records("")
                }
                self._records_time = now
            return sorted(self._records_by_json.values(), key=_get_creation_time, reverse=True)

    def get_study_record(self, study_id: str) -> StudyRecord:
        return _parse_record(self._read_row(study_id)["record_json"])

    def get_snapshot(self, study_id: str) -> Snapshot:
        row = self._read_row(study_id)
        study = _restore_study(row["settings"], row["name"], row["notes"])
        summary = self.results.get_summary(study_id, row["revision"])
        if summary is None and row["pairs_done"]:  # Summaries are derived, so an outdated one is recomputed.
            self.results.set_summary(study_id, compute_summary(self.get_score_table(study_id)))
            return self.get_snapshot(study_id)
        return Snapshot(**vars(_parse_record(row["record_json"])), study=study, summary=summary)

    def get_study(self, study_id: str) -> Study:
        row = self._read_row(study_id)
        return _restore_study(row["settings"], row["name"], row["notes"])

    def get_score_table(self, study_id: str) -> ScoreTable:
        """Return the scores from which the latest summary was computed."""
        return self.results.read_score_table(
            study_id, self.get_study(study_id), self._read_row(study_id)["pairs_done"]
        )

    def update_settings(self, study_id: str, study: Study) -> None:
        """Store settings with the same fingerprint. An edited name is kept unless the file's changed."""
        self.database.execute(
            """UPDATE studies SET settings = :settings, pairs = :pairs,
                name = CASE json_extract(settings, '$.name') WHEN :name THEN name ELSE :name END,
                notes = CASE json_extract(settings, '$.notes') WHEN :notes THEN notes ELSE :notes END
            WHERE id = :id""",
            _build_setting_columns(study) | {"id": study_id},
        )

    def extend_study(self, study_id: str, pairs: int) -> None:
        """Raise the target to `pairs` and drop the precision. The name and notes in `settings` stay the
        study file's, which `update_settings` compares against."""
        with self.database.open_transaction() as connection:
            row = self._read_row(study_id)
            if pairs <= row["pairs_done"]:
                raise InputError(
                    f"The study has {row['pairs_done']:,} pairs already; extend it to more than that."
                )
            # A finished study's target may be a cap that its precision made unnecessary, and a stopped
            # study's target was abandoned.
            if pairs < row["pairs"] and row["state"] not in (State.FINISHED, State.STOPPED):
                raise InputError(
                    f"The study's target is {row['pairs']:,} pairs, so extending it to {pairs:,} would "
                    "shrink it; give a larger number, or resume it."
                )
            settings = json.loads(row["settings"]) | {"pairs": pairs}
            settings.pop("precision", None)
            connection.execute(
                "UPDATE studies SET settings = ?, pairs = ? WHERE id = ?",
                [json.dumps(settings), pairs, study_id],
            )

    def update_metadata(self, study_id: str, name: str | None, notes: str | None) -> None:
        """Set the name and the notes. None leaves the stored value unchanged."""
        self.database.execute(
            "UPDATE studies SET name = coalesce(?, name), notes = coalesce(?, notes) WHERE id = ?",
            [name, notes, study_id],
        )

    def start_attempt(self, study_id: str, *, for_server: bool) -> Attempt:
        """Mark a study as running. A study that a server is running remains assigned to the server."""
        if not self._reserve.exists():
            self._reserve.write_bytes(bytes(_RESERVE_BYTES))
        waiting = Progress(fraction=self.get_study_record(study_id).progress.fraction, updated=time.time())
        with self.database.open_transaction() as connection:
            connection.execute(
                """UPDATE studies SET attempt = attempt + 1, failure = '', progress = :progress,
                    for_server = :for_server OR (for_server AND state = 'running'), state = 'running'
                WHERE id = :id""",
                {"progress": _PROGRESS.dump_json(waiting).decode(), "for_server": for_server, "id": study_id},
            )
            return Attempt(study_id, self._read_row(study_id)["attempt"])

    def request_state(self, study_id: str, state: State) -> None:
        """Request that the study's runner pause or stop it."""
        self.database.execute(
            "UPDATE studies SET state = ? WHERE id = ? AND state != 'finished'", [state, study_id]
        )

    def list_attempts(self) -> dict[Attempt, bool]:
        """Return the running attempts, each mapped to whether it is assigned to a server."""
        rows = self.database.execute("SELECT id, attempt, for_server FROM studies WHERE state = 'running'")
        return {Attempt(study_id, number): bool(for_server) for study_id, number, for_server in rows}

    def report_progress(self, attempt: Attempt, progress: Progress) -> None:
        self.database.execute(
            "UPDATE studies SET progress = ? WHERE id = ? AND attempt = ?",
            [_PROGRESS.dump_json(progress).decode(), *attempt],
        )

    def end_attempt(self, attempt: Attempt, failure: str = "") -> None:
        """Mark an attempt as finished or failed, unless another state has been requested since."""
        if failure:
            self._reserve.unlink(missing_ok=True)
        self.database.execute(
            "UPDATE studies SET state = ?, failure = ? WHERE id = ? AND attempt = ? AND state = 'running'",
            [State.FAILED if failure else State.FINISHED, failure, *attempt],
        )

    def delete_study(self, study_id: str) -> None:
        """Remove a study, its scores, and the imported arrays that no other study uses."""
        with self.database.open_transaction() as connection:
            imported = find_imported_keys(self._read_row(study_id)["settings"])
            connection.execute("DELETE FROM studies WHERE id = ?", [study_id])
            unused = imported - self.database.find_imported_keys()
        for key in unused:
            self.home.arrays.remove_entry(key)

    def write_backup(self, destination: Path) -> None:
        """Copy the database and the imported arrays to a new directory, usable as `IDEALOBS_HOME`."""
        write_backup(self.database, self.home.arrays, destination)

    def _read_row(self, study_id: str) -> sqlite3.Row:
        rows = self.database.execute(
            f"SELECT *, {_AS_JSON} AS record_json FROM studies WHERE id = :id",
            {"id": study_id, "now": time.time()},
        )
        if not rows:
            raise StudyNotFoundError(f"There is no study {study_id!r}; it may have been deleted.")
        return rows[0]

    def _query_json_records(self, condition: str, **parameters: Any) -> list[str]:
        """Return the records that meet `condition`, without their chains' estimates."""
        # One row, because sqlite3 releases the GIL for each row and may wait milliseconds to regain it.
        query = f"""SELECT group_concat(json_remove({_AS_JSON}, '$.progress.chain'), char(10))
            FROM studies {condition}"""
        (text,) = self.database.execute(query, parameters | {"now": time.time()})[0]
        return text.split("\n") if text else []


def _build_setting_columns(study: Study) -> dict[str, Any]:
    return {
        "name": study.name,
        "notes": study.notes,
        "pairs": study.pairs,
        "settings": json.dumps(study.to_dict()),
    }


def _parse_record(text: str) -> StudyRecord:
    """Parse a record's JSON, and escape the control characters of its text fields."""
    record = _RECORD.validate_json(text)
    return replace(
        record,
        name=escape_control_characters(record.name),
        notes=escape_control_characters(record.notes, multiline=True),
        headline=escape_control_characters(record.headline),
        failure=escape_control_characters(record.failure, multiline=True),
    )


@lru_cache(maxsize=64)
def _restore_study(settings: str, name: str, notes: str) -> Study:
    """Restore a stored study with its name, notes and system names escaped. None of them affects a score."""
    tables = json.loads(settings)
    tables["name"] = escape_control_characters(name)
    tables["notes"] = escape_control_characters(notes, multiline=True)
    escaped_names: dict[str, str] = {}
    for index, system in enumerate(tables["systems"]):
        escaped = escape_control_characters(system["name"])
        while escaped in escaped_names.values():  # Several characters share U+FFFD.
            escaped = f"{index + 1} {escaped}"[:MAX_SYSTEM_NAME_LENGTH]
        escaped_names[system["name"]] = escaped
        system["name"] = escaped
    if reference := tables.get("comparison", {}).get("reference"):
        tables["comparison"]["reference"] = escaped_names[reference]
    return Study.from_stored_dict(tables)

"""The SQL schema of the store, as the list of migrations that builds it."""

import sqlite3

_CREATE_FORMAT_1 = """
CREATE TABLE studies (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    notes TEXT NOT NULL,
    owner TEXT NOT NULL,
    created REAL NOT NULL,              -- seconds since 1970
    kind TEXT NOT NULL,
    score_version INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    settings TEXT NOT NULL,             -- the resolved study file, as JSON
    pairs INTEGER NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0, -- raised whenever the study is set running
    state TEXT NOT NULL,
    for_server INTEGER NOT NULL DEFAULT 0,
    failure TEXT NOT NULL DEFAULT '',
    progress TEXT NOT NULL DEFAULT '{}',
    pairs_done INTEGER NOT NULL DEFAULT 0,
    headline TEXT NOT NULL DEFAULT '',
    revision INTEGER NOT NULL DEFAULT 0 -- raised with each new summary
);
CREATE INDEX studies_by_state ON studies (state);
CREATE TABLE layouts (
    study TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE,
    layout TEXT NOT NULL                -- what each row of scores is, as JSON
);
CREATE TABLE batches (
    study TEXT NOT NULL REFERENCES studies ON DELETE CASCADE,
    point INTEGER NOT NULL,
    first_case INTEGER NOT NULL,
    cases INTEGER NOT NULL,
    scores BLOB NOT NULL,               -- arms x cases of (float64 score, float32 error, uint8 flag)
    PRIMARY KEY (study, point, first_case)
);
CREATE TABLE summaries (
    study TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE,
    version INTEGER NOT NULL,
    summary TEXT NOT NULL
);
CREATE TABLE accounts (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    admin INTEGER NOT NULL,
    password_hash TEXT NOT NULL         -- argon2id, with its salt and settings
);
"""

_PIN_DEFAULT_PROTOCOLS = """
UPDATE studies SET settings = json_set(settings, '$.background.protocols', json(
    CASE WHEN json_extract(settings, '$.ideal.method') = 'metropolis'
        OR json_extract(settings, '$.background.anatomies') = 1
        OR json_type(settings, '$.background.phantoms') IS NOT NULL
        OR json_type(settings, '$.systems[0].projections') IS NOT NULL
    THEN '["pooled"]' ELSE '["pooled", "held_out", "matched"]' END
)) WHERE kind = 'anatomy' AND json_type(settings, '$.background.protocols') IS NULL;
"""
"""Format 2 has other default protocols, so each study names those with which it was scored."""

_ADD_LOCALIZATIONS = "ALTER TABLE batches ADD COLUMN localizations BLOB;"
"""Arms x cases of `engine.scores.LOCALIZATION_DTYPE`; NULL if the signal's location is known."""

MIGRATIONS = [_CREATE_FORMAT_1, _PIN_DEFAULT_PROTOCOLS, _ADD_LOCALIZATIONS]
"""`MIGRATIONS[n]` is the SQL script that converts format n to format n + 1; format 0 is an empty file.

A released entry is never edited. To change the schema or stored JSON, append an entry.
"""


def get_format_version(connection: sqlite3.Connection) -> int:
    """Return the number of migrations that have been applied to the database."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    return version


def apply_migrations(connection: sqlite3.Connection) -> None:
    """Convert the database to the newest format in one transaction. An error leaves it unchanged."""
    version = get_format_version(connection)
    if version == 0:
        connection.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;")
    if script := "".join(MIGRATIONS[version:]):
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {len(MIGRATIONS)};")

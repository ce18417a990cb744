"""Persistent state: studies, scores and summaries in one SQLite file, and the array store."""

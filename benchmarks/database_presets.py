"""The presets with the database protocols in place of the population observer."""

from idealobs.studies import Study

DATABASE_PROTOCOLS = ["pooled", "held_out", "matched"]
DATABASE_OVERRIDES: dict[str, dict[str, object]] = {
    "cardiac": {"pairs": 2000, "background.protocols": DATABASE_PROTOCOLS},
    "fwhm_sweep": {
        "pairs": 1000,
        "background.anatomies": 1000,
        "background.protocols": ["held_out", "matched"],
        "signal.severity": 0.25,
    },
}


def load_database_preset(preset: str) -> Study:
    """Load `preset` with its `DATABASE_OVERRIDES`, if it has any."""
    return Study.load(preset).replace(DATABASE_OVERRIDES.get(preset, {}))

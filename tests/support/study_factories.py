"""Studies small enough to run in tests."""

from pathlib import Path

from idealobs.studies import Study
from idealobs.studies.execution.batch_scorer import BatchScorer

DATA = Path(__file__).parents[1] / "data"


def make_lumpy_study(**changes):
    """A few lumps on a small field, two systems, and a short, unconverged chain."""
    settings = {
        "name": "Small lumpy study",
        "pairs": 20,
        "ideal": {"method": "metropolis", "iterations": 2000},
        "background": {"kind": "lumpy", "field_of_view": [32, 32], "mean_lumps": 4, "width": 4.0},
        "signal": {"amplitude": 0.1, "width": 2.0},
        "systems": [{"name": "A", "width": 0.5, "height": 40}, {"name": "B", "width": 2.5, "height": 100}],
    }
    return Study.from_dict(settings | changes)


def get_pairs_per_batch(model):
    """Return the full batch size of the study point of `model`."""
    return BatchScorer(model.study, model.arrays).pairs_per_batch


def make_imported_study(**changes):
    """The reference database of 300 anatomies."""
    return Study.load(DATA / "studies" / "imported_database.toml").replace(changes)

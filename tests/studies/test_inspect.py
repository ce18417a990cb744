"""`Handle.inspect` reproduces the stored score of the arm that it is given."""

import pytest

from idealobs.studies.errors import InputError
from tests.support.study_factories import make_imported_study

SUM_TOLERANCE = 5e-4
"""The sum screens other anatomies out for one arm than for nine. The closest two arms differ by 1.5e-3."""


def test_inspect_each_arm_returns_its_stored_score(workspace):
    background = {"background.protocols": ["held_out", "matched"], "background.database_sizes": [30, 300]}
    study = make_imported_study(pairs=4, observers=["ideal", "hotelling", "background_known"], **background)
    handle = workspace.submit_study(study).wait()
    stored = handle.scores().scores.values[:, 3]

    def inspect_score(*arm):
        inspection = handle.inspect(0, 3, *arm)
        inspection.finished.result()
        return inspection.latest.score.log_ratio

    assert len(stored) == 9
    assert [inspect_score(arm) for arm in range(9)] == pytest.approx(stored, abs=SUM_TOLERANCE)
    assert inspect_score() == pytest.approx(stored[1], abs=SUM_TOLERANCE)
    with pytest.raises(InputError, match="Point 0 has no arm 9; choose from 0 to 8"):
        handle.inspect(0, 3, 9)

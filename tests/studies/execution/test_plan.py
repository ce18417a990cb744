from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from idealobs.studies.execution.plan import Plan, find_missing_builds, split_case_ranges
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from tests.support.study_factories import make_lumpy_study


@dataclass(frozen=True)
class Sum(ArtifactBuilder):
    cache_name = "Sum"
    version = 1
    progress_label = "adding"
    start: int
    terms: tuple = ()

    def get_dependencies(self):
        return self.terms

    def build_arrays(self, variants, arrays):
        total = self.start + sum(term.load_arrays(arrays)["x"] for term in self.terms)
        return [{"x": np.array(total + (variant or 0))} for variant in variants]


@given(st.integers(2, 3000), st.integers(0, 3000), st.integers(1, 500))
def test_split_case_ranges_with_more_pairs_only_appends_ranges(pairs, extra_pairs, batch_pairs):
    ranges = list(split_case_ranges(pairs, batch_pairs))
    assert ranges[0].start == 0 and ranges[-1].start < 2 * pairs <= ranges[-1].stop
    assert all(first.stop == second.start for first, second in pairwise(ranges))
    assert list(split_case_ranges(pairs + extra_pairs, batch_pairs))[: len(ranges)] == ranges


def test_generate_batches_with_two_systems_interleaves_them(arrays):
    batches = list(Plan(make_lumpy_study(pairs=2000), arrays).generate_batches())
    assert [batch.cases.start for batch in batches] == sorted(batch.cases.start for batch in batches)
    assert {batch.point for batch in batches[:2]} == {0, 1}


def test_find_missing_builds_with_variants_lists_one_shared_build_first(arrays):
    totals = [Artifact(Sum(0, (Artifact(Sum(1), variant),))) for variant in (10, 20)]
    shared, *dependents = find_missing_builds(totals, arrays)
    assert [artifact.variant for artifact in shared.artifacts.values()] == [10, 20]
    assert [build.prerequisites for build in dependents] == [[shared], [shared]]


def test_find_missing_builds_with_cached_artifact_returns_none(arrays):
    part = Artifact(Sum(1), 10)
    total = Artifact(Sum(5, (part,)))
    assert total.load_arrays(arrays)["x"] == 16
    arrays.remove_entry(part.key)
    assert find_missing_builds([total], arrays) == []

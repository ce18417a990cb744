import numpy as np
import pytest

from idealobs.studies.errors import InputError
from idealobs.studies.models.anatomy.phantoms import PhantomSource
from idealobs.studies.models.registry import create_model
from idealobs.studies.store.array_store import ArrayStore
from tests.support.file_writers import VOLUME_FORMATS
from tests.support.import_factories import VOXEL_MM, make_phantom_study, resolve_study

ACTIVITIES = {"heart": 1.0, "lung": 0.2, "body": 0.1}


def create_source(study, arrays, system=0):
    study = resolve_study(study, arrays)
    collimator = study.systems[system].collimator
    return PhantomSource(
        study.background.phantoms,
        study.acquisition,
        study.dose_acquisition,
        collimator,
        arrays,
        len(ACTIVITIES),
    )


def load_shards(source):
    return [dict(shard.load_arrays(source.arrays)) for shard in source.list_shards()]


@pytest.mark.parametrize("form", VOLUME_FORMATS)
@pytest.mark.parametrize("orientation", ["RAS", "LPI", "ASL", "IRP"])
def test_projections_are_equal_across_formats_and_orientations(tmp_path, arrays, form, orientation):
    expected = load_shards(
        create_source(make_phantom_study(tmp_path / "plain"), ArrayStore(tmp_path / "other home"))
    )
    found = load_shards(create_source(make_phantom_study(tmp_path / "turned", form, orientation), arrays))
    np.testing.assert_equal(found, expected)


def test_projected_heart_centroid_matches_phantom_position(tmp_path, arrays):
    study = make_phantom_study(tmp_path, "nifti", "RAI", attenuation=False, rows=24)
    (lung, *_), (heart, *_) = (
        load_shards(create_source(study, arrays))[0][organ] for organ in ("lung", "heart")
    )
    bins_mm, rows_mm = 8 * (np.arange(48) - 23.5), -8 * (np.arange(24) - 11.5)
    left_mm, back_mm = (np.average(bins_mm, weights=view.sum(axis=0)) for view in heart)
    # The heart's centre is 4 voxels left of the grid's middle and 3 in front; the lung's is 2.5 above it.
    assert (left_mm, back_mm) == pytest.approx((4 * VOXEL_MM[0], -3 * VOXEL_MM[1]), abs=0.5)
    assert np.average(rows_mm, weights=lung[0].sum(axis=1)) == pytest.approx(2.5 * VOXEL_MM[2], abs=1)


def test_projected_defect_attenuates_with_depth(tmp_path, arrays):
    absorbed, free = (
        load_shards(create_source(make_phantom_study(tmp_path, attenuation=on), arrays))[0]["defect"][
            0, 0
        ].sum()
        for on in (True, False)
    )
    # From the front, the defect lies behind one voxel of body and is two voxels deep.
    body, heart = 0.15 * VOXEL_MM[1] / 10, 0.16 * 2 * VOXEL_MM[1] / 10
    assert absorbed / free == pytest.approx(np.exp(-body) * -np.expm1(-heart) / heart, rel=0.02)


def test_scale_of_every_system_follows_reference_collimator(tmp_path, arrays):
    def compute_mean_counts(system):
        source = create_source(make_phantom_study(tmp_path), arrays, system)
        totals = [
            sum(a * shard[organ].sum() for organ, a in ACTIVITIES.items()) for shard in load_shards(source)
        ]
        return source.compute_scale(ACTIVITIES) * np.average(totals, weights=[1, 3])

    assert compute_mean_counts(0) == pytest.approx(2e4, rel=1e-5)
    assert compute_mean_counts(1) / compute_mean_counts(0) == pytest.approx(1088 / 207, rel=0.03)


def test_resolved_study_without_source_files_simulates_and_previews(tmp_path, arrays):
    stored = resolve_study(make_phantom_study(directory := tmp_path / "files"), arrays)
    directory.rename(tmp_path / "gone")
    model = create_model(resolve_study(stored, arrays).points[0].study, arrays)
    assert all(image.values.ndim == 2 and image.values.any() for image in model.render_preview())
    cases = model.simulate_cases(range(200))
    assert cases.images.shape == (200, 2, 12, 48)
    totals = cases.backgrounds.sum(axis=(1, 2, 3))
    assert totals.mean() == pytest.approx(2e4, abs=4 * totals.std() / np.sqrt(200))


def test_projection_without_defect_in_view_raises(tmp_path, arrays):
    with pytest.raises(InputError, match="misses a phantom's defect"):
        load_shards(create_source(make_phantom_study(tmp_path, bins=2, views=[0]), arrays))

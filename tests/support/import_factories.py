"""Studies of imported data, for the tests of importing, copying and previewing."""

import numpy as np

from idealobs.studies import Study
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.anatomy.imported import resolve_imports
from tests.support.file_writers import make_asymmetric_phantom, write_volume

UNIFORM = {"min": 0.5, "max": 1.5}
VOXEL_MM = (12.5, 14.1, 16.0)


def make_projection_study(*projections, **tables):
    return Study.from_dict(
        {
            "background": {"kind": "anatomy", "activity": {"heart": UNIFORM, "body": UNIFORM}},
            "systems": [{"name": f"S{i}", "projections": table} for i, table in enumerate(projections)],
            **tables,
        }
    )


def make_phantom_study(directory, file_format="nifti", orientation="LPS", **acquisition):
    """Two weighted phantoms, with attenuation maps, and two collimators."""
    directory.mkdir(exist_ok=True)
    rows = ["labels,attenuation,weight"]
    for shift in (0, 2):
        labels = make_asymmetric_phantom(shift)
        mu = np.float32([0, 0.15, 0.04, 0.16, 0.16])[labels]
        first, keys = write_volume(directory / f"labels{shift}", labels, VOXEL_MM, file_format, orientation)
        second, _ = write_volume(directory / f"mu{shift}", mu, VOXEL_MM, file_format, orientation)
        rows.append(f"{first.name},{second.name},{1 + shift}")
    (directory / "phantoms.csv").write_text("\n".join(rows))
    organs = {"body": 1, "lung": 2, "heart": 3}
    phantoms = {"path": "phantoms.csv", "organs": organs, "defect_labels": 4, "attenuation_unit": "per_cm"}
    activity = dict.fromkeys(organs, UNIFORM)
    return Study.from_dict(
        {
            "background": {"kind": "anatomy", "activity": activity, "phantoms": phantoms | keys},
            "acquisition": {"views": [0, 90], "bins": 48, "rows": 12, "counts": 2e4, **acquisition},
            "systems": [{"name": name, "collimator": name} for name in ("siemens-lehr", "siemens-lehs")],
        },
        directory,
    )


def resolve_study(study, arrays):
    return resolve_imports(study, arrays, FileAccess())

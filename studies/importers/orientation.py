"""Conversion between axis codes such as "LPS" and direction matrices in RAS coordinates."""

import numpy as np

from idealobs.engine.array_types import Float64Array

CANONICAL_ORIENTATION = "LPS"


def build_directions(orientation: str) -> Float64Array:
    """Return the (3, 3) matrix whose columns are the unit vectors that `orientation` names."""
    columns = [
        [(code == positive) - (code == negative) for positive, negative in ("RL", "AP", "SI")]
        for code in orientation.upper()
    ]
    return np.array(columns, np.float64).T


def get_orientation(directions: Float64Array) -> str:
    """Return the axis codes nearest to the columns of a (3, 3) matrix."""
    from nibabel.affines import from_matvec
    from nibabel.orientations import aff2axcodes

    return "".join(aff2axcodes(from_matvec(directions)))

import struct

import numpy as np
import pytest
from scipy.io import savemat

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.formats import list_arrays

VALUES = np.arange(60, dtype=np.float32).reshape(5, 3, 4)
DATA_TAG_OFFSET = 184


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (DATA_TAG_OFFSET, 0, "invalid data type 0"),
        (DATA_TAG_OFFSET + 7, 127, "takes 240"),
        (145, 8, "g is complex"),
    ],
)
def test_list_matlab_damaged_tag_is_rejected_before_loading(tmp_path, offset, value, message):
    savemat(path := tmp_path / "data.mat", {"g": VALUES, "h": VALUES})
    content = bytearray(path.read_bytes())
    content[offset] = value
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        list_arrays(path, FileAccess())["g"].read()


def test_list_matlab_wrong_checksum_is_rejected(tmp_path):
    savemat(path := tmp_path / "data.mat", {"g": np.arange(5000.0)}, do_compression=True)
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match="damaged"):
        list_arrays(path, FileAccess())["g"].read()


def test_list_matlab_opaque_object_is_skipped(tmp_path):
    savemat(path := tmp_path / "data.mat", {"g": VALUES})
    content = path.read_bytes()
    opaque_variable = struct.pack("<6I", 14, 16, 6, 8, 17, 0)
    path.write_bytes(content[:128] + opaque_variable + content[128:])
    arrays = list_arrays(path, FileAccess())
    assert list(arrays) == ["g"]
    np.testing.assert_array_equal(arrays["g"].read(), VALUES)

"""Bundles of arrays come back from the database as they went in."""

import io

import numpy as np
import pyarrow as pa
import pytest

from beatknn.store import blobs

ARRAYS = {
    "byte": np.array([1], np.int8),
    "large": np.arange(5000.0),
    "number": np.array(np.nan),
    "strided": np.arange(24, dtype=np.float32).reshape(4, 6)[::-1, ::2],
    "by columns": np.asfortranarray(np.arange(6).reshape(2, 3)),
    "words": np.array(["é", "two words"]),
    "no word": np.array(""),
    "flags": np.array([True, False]),
    "empty": np.zeros((2, 0)),
}


def with_a_member_for_every_array(arrays):
    """As both releases stored them."""
    file = io.BytesIO()
    np.savez(file, **arrays)
    return [(file.tell(), pa.compress(file.getvalue(), "zstd", asbytes=True))]


@pytest.mark.parametrize("pack", [blobs.pack, with_a_member_for_every_array])
def test_arrays_keep_their_order_type_shape_and_layout(site, pack):
    dataset_id, database = site.api.upload(tune="false")["id"], site.service.db
    with database.write() as session:
        blobs.put(session, dataset_id, "all", pack(ARRAYS))
        blobs.put(session, dataset_id, "none", pack({}))
    loaded = blobs.load(database, dataset_id, "all")
    assert list(loaded) == list(ARRAYS)
    for name, array in loaded.items():
        np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
        assert (array.flags.aligned, array.flags.writeable) == (True, True)
        assert np.isfortran(array) == (name == "by columns")
    assert list(blobs.load(database, dataset_id, "all", without=["byte", "large"])) == list(ARRAYS)[2:]
    assert blobs.load(database, dataset_id, "none") == {}


def test_objects_are_never_pickled():
    with pytest.raises(ValueError, match="allow_pickle"):
        blobs.pack({"objects": np.array([{}])})

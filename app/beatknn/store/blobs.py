"""Bundles of arrays in the database: NumPy's .npz without pickle, cut into Zstandard-compressed parts.

NumPy takes a tenth of a millisecond to read a member of the archive, and a model has hundreds of tiny arrays. So the
small ones share one member, and an index says where each lies. A blob with no index has a member for every array.
"""

import io
import json
import zipfile
from collections.abc import Collection
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sqlalchemy import bindparam, delete, func, insert, select
from sqlalchemy.orm import Session

from beatknn import metering
from beatknn.errors import NotFoundError
from beatknn.staged import Arrays
from beatknn.store.database import Database
from beatknn.store.tables import Blob

PART_BYTES = 8 * 2**20
"""Every part but the last has this size before compression. Stored blobs depend on it."""
_SMALL_BYTES = 16 * 2**10
_INDEX, _SHARED = "__index__", "__shared__"

_OF_BLOB = (Blob.dataset_id == bindparam("dataset")) & (Blob.name == bindparam("name"))
_TOTAL_SIZE = select(func.sum(Blob.size)).where(_OF_BLOB).correlate(None).scalar_subquery()
_ONE_PART = select(Blob.size, Blob.data, _TOTAL_SIZE.label("total")).where(_OF_BLOB, Blob.part == bindparam("part"))
_INSERT = insert(Blob)
_DELETE_ANY = delete(Blob).execution_options(synchronize_session=False)
_DELETE = _DELETE_ANY.where(_OF_BLOB)
_DELETE_FOLDER = _DELETE_ANY.where(Blob.dataset_id == bindparam("dataset"), Blob.name.startswith(bindparam("folder")))

Packed = list[tuple[int, bytes]]
"""Each part's size before compression, and its compressed bytes."""


def pack(arrays: Arrays) -> Packed:
    """The slow half of storing, done before the transaction opens."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **_as_members(arrays))
    whole = buffer.getbuffer()
    parts = (whole[start : start + PART_BYTES] for start in range(0, len(whole), PART_BYTES))
    return [(len(part), pa.compress(part, "zstd", asbytes=True)) for part in parts]


def _as_members(arrays: Arrays) -> dict[str, Any]:
    """The index has every name, in order: with a small array's dtype, shape and offset, and otherwise with None."""
    members, shared, index = Arrays(), bytearray(), dict[str, Any]()
    for key, value in arrays.items():
        array = np.asarray(value)
        if array.nbytes <= _SMALL_BYTES and array.dtype.kind in "biufU" and not np.isfortran(array):
            index[key] = array.dtype.str, array.shape, len(shared)
            shared += array.tobytes()
        else:
            index[key], members[key] = None, array
    as_bytes = {_INDEX: json.dumps(index).encode(), _SHARED: bytes(shared)}
    return members | {key: np.frombuffer(content, np.uint8) for key, content in as_bytes.items()}


def packed_size(packed: Packed) -> int:
    return sum(len(data) for _, data in packed)


def put(session: Session, dataset_id: str, name: str, packed: Packed, payer_id: str | None = None) -> None:
    drop(session, dataset_id, name)
    for part, (size, data) in enumerate(packed):
        row = {"dataset_id": dataset_id, "name": name, "part": part, "payer_id": payer_id, "size": size, "data": data}
        session.connection().execute(_INSERT, row)


def drop(session: Session, dataset_id: str, name: str) -> None:
    session.execute(_DELETE, {"dataset": dataset_id, "name": name})


def drop_folder(session: Session, dataset_id: str, folder: str) -> None:
    session.execute(_DELETE_FOLDER, {"dataset": dataset_id, "folder": f"{folder}/"})


class _BlobFile(io.RawIOBase):
    """A blob as a file. It fetches one part at a time, so it holds neither much memory nor the connection."""

    def __init__(self, database: Database, dataset_id: str, name: str) -> None:
        self._database, self._key = database, {"dataset": dataset_id, "name": name}
        self._position, self._size, self._part, self._bytes = 0, 0, 0, memoryview(b"")
        self._fetch(0)

    def _fetch(self, part: int) -> None:
        with self._database.read() as session:
            row = session.execute(_ONE_PART, {**self._key, "part": part}).first()
        if row is None:
            raise _deleted()
        self._size, self._part = int(row.total), part
        self._bytes = memoryview(pa.decompress(row.data, row.size, "zstd", asbytes=True))

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = max(start + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = max(min(len(buffer), self._size - self._position), 0)
        filled = 0
        while filled < wanted:
            part, start = divmod(self._position, PART_BYTES)
            if part != self._part:
                self._fetch(part)
            piece = self._bytes[start : start + wanted - filled]
            if not piece:  # a shorter blob has taken its place
                raise _deleted()
            buffer[filled : filled + len(piece)] = piece
            filled, self._position = filled + len(piece), self._position + len(piece)
        return filled


def _deleted() -> NotFoundError:
    return NotFoundError("This data has been deleted.")


def load(database: Database, dataset_id: str, name: str, *, without: Collection[str] = ()) -> Arrays:
    """Every array but those named in `without`, which are not read. Their size is counted: see `metering`."""
    try:
        file = cast(IO[bytes], _BlobFile(database, dataset_id, name))
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as bundle:
            index = json.loads(bundle[_INDEX].tobytes()) if _INDEX in bundle else dict.fromkeys(bundle.files)
            places = {key: place for key, place in index.items() if key not in without}
            members = {_SHARED if place else key for key, place in places.items()}
            assert bundle.zip is not None
            metering.count(dataset_id, name, sum(bundle.zip.getinfo(f"{key}.npy").file_size for key in members))
            read = {key: bundle[key] for key in members}
    except zipfile.BadZipFile:
        raise _deleted() from None
    return {key: _cut_out(read[_SHARED], *place) if place else read[key] for key, place in places.items()}


def _cut_out(shared: NDArray[np.uint8], dtype: str, shape: list[int], offset: int) -> NDArray[Any]:
    """A copy, since the kernels need arrays that are aligned."""
    return np.ndarray(shape, dtype, shared, offset).copy()

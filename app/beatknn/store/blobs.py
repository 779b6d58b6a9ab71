"""Bundles of arrays in the database: NumPy's .npz without pickle, cut into Zstandard-compressed parts."""

import io
import itertools
import zipfile
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from beatknn.errors import NotFoundError
from beatknn.staged import Arrays
from beatknn.store.database import Database
from beatknn.store.tables import Blob

PART_BYTES = 8 * 2**20

Packed = list[tuple[int, bytes]]
"""Each part's size before compression, and its compressed bytes."""


def pack(arrays: Arrays) -> Packed:
    """The slow half of storing, done before the transaction opens."""
    buffer = io.BytesIO()
    named: dict[str, Any] = arrays
    np.savez(buffer, allow_pickle=False, **named)
    whole = buffer.getbuffer()
    parts = (whole[start : start + PART_BYTES] for start in range(0, len(whole), PART_BYTES))
    return [(len(part), pa.compress(part, "zstd", asbytes=True)) for part in parts]


def packed_size(packed: Packed) -> int:
    return sum(len(data) for _, data in packed)


def put(session: Session, dataset_id: str, name: str, packed: Packed, payer_id: str | None = None) -> None:
    drop(session, dataset_id, name)
    for part, (size, data) in enumerate(packed):
        session.execute(
            insert(Blob).values(dataset_id=dataset_id, name=name, part=part, payer_id=payer_id, size=size, data=data)
        )


def drop(session: Session, dataset_id: str, name: str) -> None:
    session.execute(delete(Blob).where(Blob.dataset_id == dataset_id, Blob.name == name))


def drop_folder(session: Session, dataset_id: str, folder: str) -> None:
    session.execute(delete(Blob).where(Blob.dataset_id == dataset_id, Blob.name.startswith(f"{folder}/")))


def load(database: Database, dataset_id: str, name: str) -> Arrays:
    """Reads a part at a time, so that a large blob does not hold the connection."""
    buffer = io.BytesIO()
    for part in itertools.count():
        with database.read() as session:
            row = session.execute(
                select(Blob.size, Blob.data).filter_by(dataset_id=dataset_id, name=name, part=part)
            ).first()
        if row is None:
            break
        buffer.write(pa.decompress(row.data, row.size, "zstd"))
        if row.size < PART_BYTES:
            break
    buffer.seek(0)
    try:
        with np.lib.npyio.NpzFile(buffer, allow_pickle=False) as bundle:
            return {key: bundle[key] for key in bundle.files}
    except zipfile.BadZipFile:
        raise NotFoundError("This data has been deleted.") from None

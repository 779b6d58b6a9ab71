"""NumPy's .npz with a matrix `X` and a target `y`, and a lone .npy of rows to predict. Nothing is ever unpickled."""

import io
import math
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from beatknn.errors import InputError
from beatknn.ingest.formats.unpacking import check_method, refusing_damage
from beatknn.ingest.layout.records import BLANKS
from beatknn.ingest.raw import Cells, Limits, RawTable, ReadRequest, as_cells, as_text, quoted, storable
from beatknn.words import listed

_FORM = "Save it with numpy.savez(file, X=X, y=y), where X is rows × features."
_MOST_ARRAYS = 100

_Opener = Callable[[], IO[bytes]]


def recognises(content: bytes) -> bool:
    if not content.startswith(b"PK\x03\x04"):
        return content.startswith(npy.MAGIC_PREFIX)
    with refusing_damage("zip file"):
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    return bool(names) and all(name.endswith(".npy") for name in names)


def read(content: bytes, request: ReadRequest) -> RawTable:
    with refusing_damage("NumPy file"):
        return _read(_arrays(content, request.limits), request.limits)


def _arrays(content: bytes, limits: Limits) -> dict[str, _Opener]:
    if content.startswith(npy.MAGIC_PREFIX):
        return {"X": partial(io.BytesIO, content)}
    archive = zipfile.ZipFile(io.BytesIO(content))
    members = archive.infolist()
    if len(members) > _MOST_ARRAYS:
        raise InputError(f"The .npz holds {len(members):,} arrays. {_FORM}")
    limits.check_bytes(sum(member.file_size for member in members))
    for member in members:
        check_method(member)
    return {member.filename.removesuffix(".npy"): partial(archive.open, member) for member in members}


def _read(arrays: dict[str, _Opener], limits: Limits) -> RawTable:
    headers = {name: _header(opener) for name, opener in arrays.items()}
    matrices = [name for name, (shape, _) in headers.items() if len(shape) == 2 and name.lower() != "y"]
    matrices = [name for name in matrices if name.lower() == "x"] or matrices
    if len(matrices) != 1:
        found = listed(f"{quoted(name)} of shape {shape}" for name, (shape, _) in headers.items())
        raise InputError(f"The file needs one matrix `X`, and holds {found}. {_FORM}")
    x_name = matrices[0]
    (n_rows, width), x_type = headers[x_name]
    columns = [name for name, (shape, _) in headers.items() if name != x_name and shape in ((n_rows,), (n_rows, 1))]
    targets = [name for name in headers if name.lower() == "y"] or columns[: len(columns) == 1]
    if targets and targets[0] not in columns:
        raise InputError(f"`y` has the shape {headers[targets[0]][0]}, and `X` has {n_rows:,} rows. Give one y a row.")
    for name in (x_name, *targets):
        if headers[name][1].hasobject:
            raise InputError(
                f"{quoted(name)} holds Python objects, which only pickle can read, and that is unsafe. "
                "Save it as numbers, or as text with .astype(str)."
            )
    if x_type.kind not in "fiub" or not width:
        raise InputError(f"{quoted(x_name)} must hold numbers, and has {width} columns of {x_type.name}. {_FORM}")
    columns = [name for name in columns if headers[name][1].kind in "fiubUSM" or name in targets]
    limits.check_shape(n_rows, width + len(columns))
    limits.check_bytes(sum(math.prod(headers[name][0]) * headers[name][1].itemsize for name in (x_name, *columns)))

    names: list[str] = []
    raw = RawTable([], names, np.arange(1, n_rows + 1), "row", ["Read as NumPy arrays."])
    raw.add_vector("X", _load(arrays[x_name]))
    for name in columns:
        if name in targets:
            raw.targets = [len(names)]
        raw.left_out[len(names)] = "not in X"
        raw.columns.append(_as_text(_load(arrays[name]).ravel()))
        if headers[name][1].kind in "US":
            raw.declare_text(len(names))
        names.append(name)
    if skipped := [name for name in arrays if name not in (x_name, *columns)]:
        raw.notes.append(f"Skipped the arrays that have no plain value for each row: {listed(map(quoted, skipped))}.")
    return raw


def _header(opener: _Opener) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """An array's shape and type, read without unpacking its values."""
    with opener() as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if min(shape, default=0) < 0:
        raise ValueError(shape)
    return shape, dtype


def _load(opener: _Opener) -> np.ndarray[Any, Any]:
    with opener() as stream:
        array = npy.read_array(stream, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _as_text(values: np.ndarray[Any, Any]) -> Cells:
    if values.dtype.kind in "fiub":
        return as_text(pa.array(values))
    texts = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
    return pc.utf8_trim(as_cells([storable(text) for text in texts.tolist()]), BLANKS)

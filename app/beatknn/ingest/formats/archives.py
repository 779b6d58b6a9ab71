"""Takes a file out of gzip, bzip2, xz or a one-file zip."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from beatknn.errors import InputError
from beatknn.ingest.options import Limits
from beatknn.ingest.wording import listed, quoted

MAX_DEPTH = 3
_FILE_MANAGER_LITTER = re.compile(r"(^|/)(__MACOSX/|\.DS_Store$|\._|Thumbs\.db$)|/$")


@contextmanager
def refusing_damage(kind: str) -> Iterator[None]:
    """Turns any error into an `InputError`: for a damaged file, the decoders raise errors of many kinds."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The {kind} is damaged, cut short or protected by a password. Save it again and send that."
        ) from error


def check_method(member: zipfile.ZipInfo) -> None:
    """Refuses all but Deflate: zipfile puts no bound on what the other methods unpack in one step."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("The zip is not packed with Deflate, the usual method. Send the file unpacked.")


def _only_member(packed: io.BytesIO) -> Any:
    archive = zipfile.ZipFile(packed)
    members = [member for member in archive.infolist() if not _FILE_MANAGER_LITTER.search(member.filename)]
    if len(members) != 1:
        names = listed(quoted(member.filename) for member in members) or "none"
        raise InputError(f"The zip holds {len(members):,} files ({names}). Send the one with the table.")
    check_method(members[0])
    return archive.open(members[0])


ARCHIVES: dict[str, tuple[bytes, Callable[[io.BytesIO], Any]]] = {
    "gzip file": (rb"\x1f\x8b", gzip.open),
    "bzip2 file": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz file": (rb"\xfd7zXZ\x00", lzma.open),
    "zip file or workbook": (rb"PK(\x03\x04|\x05\x06)", _only_member),
}


def unpack(content: bytes, limits: Limits, is_document: Callable[[bytes], bool]) -> bytes:
    limits.check_bytes(len(content))
    for _ in range(MAX_DEPTH + 1):
        kind = next((kind for kind, (magic, _) in ARCHIVES.items() if re.match(magic, content)), None)
        if kind is None or is_document(content):
            return content
        with refusing_damage(kind):
            content = _inflate(content, ARCHIVES[kind][1], limits)
    raise InputError("The file is archives within archives. Send the table itself.")


def _inflate(content: bytes, opener: Callable[[io.BytesIO], Any], limits: Limits) -> bytes:
    # Measured first and kept second, so that a bomb costs no memory.
    size = 0
    with opener(io.BytesIO(content)) as stream:
        while block := stream.read(2**20):
            size += len(block)
            limits.check_bytes(size)
    with opener(io.BytesIO(content)) as stream:
        return bytes(stream.read(size))

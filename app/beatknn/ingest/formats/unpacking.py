"""A file's bytes, taken out of any archive, and decoded if they are text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import chardet

from beatknn.errors import InputError
from beatknn.ingest.raw import Limits, ReadRequest, or_set, quoted
from beatknn.words import listed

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


# Text.

NOT_A_TABLE = (
    "The file is not a table in a known format. Send delimited text (CSV), ARFF, KEEL, LIBSVM, "
    "xlsx, xls, ods, Parquet or npz."
)
_NOT_FOR_FILES = {"idna", "punycode", "unicode-escape", "raw-unicode-escape"}


def to_utf8(content: bytes, request: ReadRequest) -> tuple[bytes, list[str]]:
    """The text as UTF-8 with \\n line ends, and a note if its encoding was a guess that matters."""
    encoding = (request.options.encoding or "").strip()
    cure = f"save it as UTF-8 without NUL characters{or_set('encoding', request.guess_layout)}"
    era = chardet.EncodingEra.MODERN_WEB
    name = encoding or chardet.detect(content, encoding_era=era, max_bytes=len(content) + 1)["encoding"]
    if name is None:
        raise InputError(f"{NOT_A_TABLE} If it is text, {cure}.")
    try:
        if codecs.lookup(name).name in _NOT_FOR_FILES:
            raise LookupError(name)
        text = content.decode(name).encode()
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"Line {line} is not valid {quoted(name)} text: {cure}.") from None
    except (LookupError, ValueError):
        raise InputError(
            f"`encoding` is {quoted(name)}, which is not a text encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    if b"\0" in text:
        raise InputError(f"{NOT_A_TABLE} If it is text, {cure}.")
    text = text.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\r" in text:
        # Python's csv module writes \r\r\n on Windows unless it is told not to.
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    certain = encoding or text.isascii()
    return text, [] if certain else [f"The text was read as {name}; `encoding` overrides this."]

"""Bytes to UTF-8 with \\n line ends."""

import codecs

import chardet

from beatknn.errors import InputError
from beatknn.ingest.wording import quoted

NOT_A_TABLE = (
    "The file is not a table in a known format. Send delimited text (CSV), ARFF, KEEL, LIBSVM, "
    "xlsx, xls, ods, Parquet or npz."
)
_WINDOW = 2**16
_NOT_FOR_FILES = {"idna", "punycode", "unicode-escape", "raw-unicode-escape"}


def to_utf8(content: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """The text, and a note if its encoding was a guess that matters."""
    name = encoding.strip() if encoding else _detect(content)
    try:
        if codecs.lookup(name).name in _NOT_FOR_FILES:
            raise LookupError(name)
        text = content.decode(name).encode()
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"Line {line} is not valid {quoted(name)} text. Set `encoding`, such as utf-8 or cp1252."
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"`encoding` is {quoted(name)}, which is not a text encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    if b"\0" in text:
        raise InputError(f"{NOT_A_TABLE} If it is text, it is damaged or needs `encoding`.")
    text = text.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\r" in text:
        # Python's csv module writes \r\r\n on Windows unless it is told not to.
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    certain = encoding or text.isascii()
    return text, [] if certain else [f"The text was read as {name}; `encoding` overrides this."]


def _detect(content: bytes) -> str:
    # chardet reads a window only, so it is shown the place where the file stops being ASCII.
    starts = range(0, len(content), _WINDOW)
    start = next((at for at in starts if not content[at : at + _WINDOW].isascii()), 0)
    guess = chardet.detect(
        content[start : start + 3 * _WINDOW],
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=2 * _WINDOW,
    )
    if guess["encoding"] is None:
        raise InputError(f"{NOT_A_TABLE} If it is text, set `encoding`.")
    return guess["encoding"]

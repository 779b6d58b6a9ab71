"""Users' text as it appears in names, labels and messages: storable, and of bounded length."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from beatknn.errors import InputError

MAX_LABEL = 200
MAX_NAME = 250

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_GUARDED_FORMULA = re.compile(r"^'+(?=[=+\-@])")


def storable(text: str) -> str:
    """The text without NUL and lone surrogates, which Postgres refuses."""
    return _UNSTORABLE.sub("\ufffd", text)


def tidy(text: str, limit: int = MAX_LABEL) -> str:
    """A cell as a name or label, less the apostrophe that exports put before `=`, `+`, `-` and `@`."""
    text = _GUARDED_FORMULA.sub("", unicodedata.normalize("NFC", storable(text)).strip())
    if len(text) <= limit:
        return text
    # The checksum keeps apart two texts that begin alike.
    return f"{text[: limit - 9]}…{zlib.crc32(text.encode()):08x}"


def name_key(name: str) -> str:
    """A key that is equal for `row_id`, `Row ID` and `rowid`."""
    return re.sub(r"[ _.-]", "", name).casefold()


@contextmanager
def errors_in(option: str) -> Iterator[None]:
    """Says which of an upload's files an error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"In `{option}`: {error}") from None


def quoted(text: str) -> str:
    shown = storable(text[:60]).replace("\n", " ")
    return f"'{shown}…'" if len(text) > 60 else f"'{shown}'"


def listed(items: Iterable[object], most: int = 5) -> str:
    first = [str(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most]) + (", …" if len(first) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")

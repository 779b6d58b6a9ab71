"""Users' text as it appears in names, labels and messages: storable, and of bounded length."""

import re
import unicodedata
import zlib
from collections.abc import Iterable
from itertools import islice

MAX_LABEL = 200
MAX_NAME = 250

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_GUARDED_FORMULA = re.compile(r"^'+(?=[=+\-@])")


def storable(text: str) -> str:
    """Postgres refuses NUL and lone surrogates."""
    return _UNSTORABLE.sub("\ufffd", text)


def tidy(text: str, limit: int = MAX_LABEL) -> str:
    """A cell as a name or label, less the apostrophe that exports put before `=`, `+`, `-` and `@`."""
    text = _GUARDED_FORMULA.sub("", unicodedata.normalize("NFC", storable(text)).strip())
    if len(text) <= limit:
        return text
    # The checksum keeps apart two texts that begin alike.
    return f"{text[: limit - 9]}…{zlib.crc32(text.encode()):08x}"


def quoted(text: str) -> str:
    shown = storable(text[:60]).replace("\n", " ")
    return f"'{shown}…'" if len(text) > 60 else f"'{shown}'"


def listed(items: Iterable[object], most: int = 5) -> str:
    first = [str(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most]) + (", …" if len(first) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")

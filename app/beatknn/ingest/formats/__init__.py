"""One reader a format, chosen by content. A new format is one module and one line here."""

from collections.abc import Callable

from beatknn.errors import InputError
from beatknn.ingest.formats import arff, delimited, libsvm, parquet, workbook
from beatknn.ingest.formats.archives import unpack
from beatknn.ingest.formats.text import to_utf8
from beatknn.ingest.raw import RawTable, Request

Format = tuple[Callable[[bytes], bool], Callable[[bytes, Request], RawTable]]

BINARY_FORMATS: tuple[Format, ...] = (
    (workbook.recognises, workbook.read),
    (parquet.recognises, parquet.read),
)
# These are given UTF-8 with \n line ends. Any other text is delimited.
TEXT_FORMATS: tuple[Format, ...] = (
    (arff.recognises, arff.read),
    (libsvm.recognises, libsvm.read),
)


def load(content: bytes, request: Request) -> RawTable:
    raw = _read(unpack(content, request.limits, is_document=workbook.recognises), request)
    request.limits.check_shape(raw.n_rows, len(raw.columns))
    if not raw.n_rows:
        raise InputError("The file has no data rows. Send a table with one row for each example.")
    return raw


def _read(content: bytes, request: Request) -> RawTable:
    for recognises, read in BINARY_FORMATS:
        if recognises(content):
            return read(content, request)
    text, notes = to_utf8(content, request.options.encoding)
    read = next((read for recognises, read in TEXT_FORMATS if recognises(text)), delimited.read)
    raw = read(text, request)
    raw.notes += notes
    return raw

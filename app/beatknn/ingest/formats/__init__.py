"""One reader a format, chosen by content. A new format is one module and one line here."""

from collections.abc import Callable

from beatknn.errors import InputError
from beatknn.ingest.formats import arff, delimited, libsvm, npz, parquet, weka, workbook
from beatknn.ingest.formats.unpacking import to_utf8, unpack
from beatknn.ingest.layout.records import without_first_lines
from beatknn.ingest.raw import RawTable, ReadRequest

_Format = tuple[Callable[[bytes], bool], Callable[[bytes, ReadRequest], RawTable]]

BINARY_FORMATS: tuple[_Format, ...] = (
    (workbook.recognises, workbook.read),
    (parquet.recognises, parquet.read),
    (npz.recognises, npz.read),
)
# These are given UTF-8 with \n line ends. Any other text is delimited.
TEXT_FORMATS: tuple[_Format, ...] = (
    (arff.recognises, arff.read),
    (weka.recognises, weka.read),
    (libsvm.recognises, libsvm.read),
)


def load(content: bytes, request: ReadRequest) -> RawTable:
    if request.options.header not in (None, request.options.has_header):
        raise InputError("`header` and `header_rows` contradict each other. Give one of them.")
    raw = _read(unpack(content, request.limits, is_document=_is_binary_format), request)
    raw.has_options = request.guess_layout
    request.limits.check_shape(raw.n_rows, len(raw.columns))
    if not raw.n_rows:
        raise InputError("The file has no data rows. Send a table with one row for each example.")
    return raw


def _is_binary_format(content: bytes) -> bool:
    return any(recognises(content) for recognises, _ in BINARY_FORMATS)


def _read(content: bytes, request: ReadRequest) -> RawTable:
    for recognises, read in BINARY_FORMATS:
        if recognises(content):
            return read(content, request)
    text, notes = to_utf8(content, request)
    text = without_first_lines(text, request.options.skip_rows)
    read = next((read for recognises, read in TEXT_FORMATS if recognises(text)), delimited.read)
    raw = read(text, request)
    raw.notes += notes
    return raw

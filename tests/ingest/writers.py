"""Writes a table (names, then rows of numbers, text and None) in each supported form."""

import csv
import gzip
import io
import zipfile
from functools import partial

import pandas as pd
import xlwt


def delimited(names, rows, delimiter=",", decimal=".", gap="", encoding="utf-8", title=(), **dialect):
    def cell(value):
        return gap if value is None else repr(value).replace(".", decimal) if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **dialect).writerows([*title, names, *(map(cell, row) for row in rows)])
    return text.getvalue().encode(encoding)


def aligned(names, rows):
    def cell(value):
        return (
            '"' + value.replace('"', '""') + '"' if isinstance(value, str) else "NA" if value is None else repr(value)
        )

    return "\n".join("  ".join(cell(value).rjust(12) for value in row) for row in [names, *rows]).encode()


def _quoted(value):
    if not isinstance(value, str):
        return "?" if value is None else repr(value)
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def arff(names, rows, sparse=False, keel=False):
    lines, zeros = ["% a comment", "@RELATION 'a table'"], []
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        levels = sorted({value for value in column if isinstance(value, str)})
        kind = "{" + ", ".join(map(_quoted, levels)) + "}" if levels else "real [-1.0, 1.0]" if keel else "NUMERIC"
        lines.append(f"@attribute {_quoted(name)} {kind}")
        zeros.append(levels[0] if levels else 0)
    if keel:
        lines += [f"@inputs {', '.join(map(_quoted, names[:-1]))}", f"@outputs {_quoted(names[-1])}"]
    lines.append("@data")
    for row in rows:
        entries = (f"{at} {_quoted(value)}" for at, value in enumerate(row) if value != zeros[at])
        lines.append("{" + ", ".join(entries) + "}" if sparse else ",".join(map(_quoted, row)))
    return "\n".join(lines).encode()


def libsvm(_names, rows):
    """Numbers only. The last feature is always written, or a column of zeros there would be lost."""
    entries = (
        [row[-1], *(f"{at}:{value!r}" for at, value in enumerate(row[:-1], 1) if value or at == len(row) - 1)]
        for row in rows
    )
    return "\n".join(" ".join(map(str, row)) for row in entries).encode()


def by_pandas(method, names, rows, **options):
    file = io.BytesIO()
    getattr(pd.DataFrame(rows, columns=names), method)(file, index=False, **options)
    return file.getvalue()


def xls(names, rows):
    book, file = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("data")
    for line, row in enumerate([names, *rows]):
        for column, value in enumerate(row):
            sheet.write(line, column, value)
    book.save(file)
    return file.getvalue()


def zipped(content, *others):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("folder/data.bin", *others):
            archive.writestr(name, content)
    return file.getvalue()


PACKINGS = {"plain": bytes, "gzip": gzip.compress, "zip": zipped}
FORMS = {
    "comma": delimited,
    "all quoted": partial(delimited, quoting=csv.QUOTE_ALL, gap="NA", lineterminator="\n"),
    "European": partial(delimited, delimiter=";", decimal=",", encoding="utf-8-sig", title=[["A survey"], []]),
    "tab in UTF-16": partial(delimited, delimiter="\t", encoding="utf-16"),
    "pipe": partial(delimited, delimiter="|", gap="?"),
    "aligned": aligned,
    "ARFF": arff,
    "sparse ARFF": partial(arff, sparse=True),
    "KEEL": partial(arff, keel=True),
    "LIBSVM": libsvm,
    "xlsx": partial(by_pandas, "to_excel", engine="openpyxl"),
    "ods": partial(by_pandas, "to_excel", engine="odf"),
    "xls": xls,
    "Parquet": partial(by_pandas, "to_parquet"),
}

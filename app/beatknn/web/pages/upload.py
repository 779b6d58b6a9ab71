"""Uploading a dataset, and seeing first how it would be read. Both take the same form, and parse it the same way."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response, UploadFile
from pydantic import ValidationError

from beatknn.errors import BeatknnError, ConflictError, InputError
from beatknn.ingest import named_columns
from beatknn.options import FOLDED_GROUPS, UPLOAD_FIELDS, FurtherFiles, UploadOptions
from beatknn.services import datasets
from beatknn.services.runs import uploads
from beatknn.services.schemas.datasets import DatasetView, PreviewView, ReadingView
from beatknn.web import problems
from beatknn.web.dependencies import Call, Caller, content_of
from beatknn.web.forms import WHOLE_FORM, Posted, SentForm, Typed, done, errors_by_field
from beatknn.web.links import links
from beatknn.web.pages.rendering import render_page

# The upload form's table of columns: how each is read, and which of the form's fields name it.

_OPTIONS = ("target", "ignore", "keep", "nominal")
_FIRST_LISTED, _LAST_LISTED = 280, 20
_CELLS_SHOWN = 4


@dataclass(frozen=True)
class ColumnRow:
    name: str
    reference: str
    """What to write in a field to mean this column."""
    typed: dict[str, list[str]]
    """For each field that names it, the words that do."""
    read_as: str
    is_target: bool
    cells: list[str]


def _reference(name: str, index: int, names: set[str]) -> str:
    """The name if it can be typed, since that still holds in a mended copy of the file; else the position."""
    if not name or '"' in name or "'" in (name[0], name[-1]):
        return _position(index, names)
    return f'"{name}"' if "," in name else name


def _position(index: int, names: set[str]) -> str:
    """A name wins over a position, so where a column is called "2" the second is written "02"."""
    position = str(index + 1)
    while position in names:
        position = f"0{position}"
    return position


def _uses(reading: ReadingView) -> dict[str, str]:
    kinds = {"numeric": "numbers", "nominal": "categories"}
    uses = {
        feature.name: kinds[feature.kind] + (f", {feature.missing:,} missing" if feature.missing else "")
        for feature in reading.features
    }
    return uses | {column.name: f"left out: {column.reason}" for column in reading.dropped} | {reading.target: "target"}


def column_rows(preview: PreviewView, form: Typed) -> list[ColumnRow]:
    """Of a very wide table: both ends, where targets and identifiers are, and the columns that the form names."""
    names, uses = preview.columns, _uses(preview.reading) if preview.reading else {}
    typed: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for option in _OPTIONS:
        for words, index in named_columns(names, form[option]):
            if index is not None:
                typed[index].setdefault(option, []).append(words)
    # A first column with no name has one once it is used.
    read_as = [uses.get(name, "" if name else uses.get("column_1", "")) for name in names]
    listed = [
        index
        for index in range(len(names))
        if not _FIRST_LISTED <= index < len(names) - _LAST_LISTED or index in typed or read_as[index] == "target"
    ]
    distinct = set(names)
    return [
        ColumnRow(
            name=names[index] or "(no name)",
            reference=_reference(names[index], index, distinct),
            typed=typed[index],
            read_as=read_as[index],
            is_target=read_as[index] == "target" or "target" in typed[index],
            cells=[row[index] for row in preview.cells[:_CELLS_SHOWN]],
        )
        for index in listed
    ]


def offered_changes(preview: PreviewView, options: UploadOptions) -> dict[str, dict[str, str]]:
    """The buttons under what was found: each one's text, and the values that it gives to the form's fields."""
    if (reading := preview.reading) is None:
        return {}

    def typed(name: str) -> str:
        names = preview.columns
        return _reference(name, names.index(name), set(names)) if name in names else name

    found, changes = reading.dependence, {}
    if found.use == "found":
        if time := found.panel_time:
            changes[f"Test on later rows, by {time}"] = {"time_column": typed(time), "repeats": ""}
        changes["Deal the rows at random"] = {"split": "rows"}
    elif found.decides_folds or options.split == "rows":
        changes["Let the data decide the folds"] = dict.fromkeys(("split", "group_column", "time_column"), "")
    if deciding := reading.deciding_feature:
        changes[f"Leave out {deciding}"] = {"ignore": ", ".join(filter(None, [options.ignore, typed(deciding)]))}
    return changes


# The form's pages.

router = APIRouter(prefix="/upload")

_REFUSALS = (BeatknnError, ValidationError)
_NO_PREVIEW: dict[str, Any] = {"preview": None, "columns": [], "copies": []}


def _form_page(call: Caller, status: int = 200, sent: SentForm | None = None, **shown: Any) -> Response:
    form = {
        "path": "/upload",
        "fields": UPLOAD_FIELDS,
        "folded": FOLDED_GROUPS,
        "has_error": bool(sent and sent.errors),
    }
    return render_page(call.request, "upload/page.html", status, sent, **form | _NO_PREVIEW | shown)


def _answer(call: Caller, form: Typed, error: Exception | None, shown: dict[str, Any], status: int = 0) -> Response:
    """The form as it was sent, with its preview. An error that is about no other field is about the file."""
    if error is None:
        return _form_page(call, 200, SentForm("/upload", form, {}), **shown)
    refused_with, detail, headers = problems.describe(error)
    errors = {"file" if at == WHOLE_FORM else at: text for at, text in errors_by_field(error, detail, form).items()}
    reply = _form_page(call, status or refused_with, SentForm("/upload", form, errors), **shown)
    reply.headers.update(headers)
    return reply


def _parse(form: Typed) -> tuple[UploadFile, UploadOptions]:
    options = form.parse(UploadOptions)
    if form.file is None:
        raise InputError("Choose a file first.")
    return form.file, options


def _further_files(form: Typed) -> FurtherFiles:
    return FurtherFiles(**{name: content_of(form.attached(name)) for name in FurtherFiles.model_fields})


def _digest(content: bytes, further: FurtherFiles, options: UploadOptions) -> str:
    """A hash of all that a preview shows. The form sends it back, so that nothing else can be stored in its place."""
    previewed = {name for name, about in UPLOAD_FIELDS.items() if about.previewed}
    digest = hashlib.sha256(options.model_dump_json(include=previewed).encode())
    for name, sent in {"file": content, **further.given()}.items():
        digest.update(name.encode() + hashlib.sha256(sent).digest())
    return digest.hexdigest()


async def _preview(call: Caller, form: Typed) -> dict[str, Any]:
    file, options = _parse(form)

    def read(content: bytes) -> dict[str, Any]:
        further = _further_files(form)
        preview = uploads.preview(call.service, call.viewer, content, options, further)
        copies = datasets.uploaded_from(call.service, call.viewer, content)
        return {
            "preview": preview,
            "columns": column_rows(preview, form),
            "changes": offered_changes(preview, options),
            "copies": copies,
            "digest": _digest(content, further, options),
        }

    return await call.with_content(file, read)


def _seen_by(call: Caller, dataset: DatasetView) -> str:
    if call.service.settings.is_open:
        return ""
    return ", which everyone can see" if dataset.public else ", which you alone can see"


async def _upload(call: Caller, form: Typed) -> Response:
    file, options = _parse(form)

    def store(content: bytes) -> tuple[DatasetView, bool]:
        further = _further_files(form)
        if form["_previewed"] not in ("", _digest(content, further, options)):
            raise ConflictError(
                "The file or the choices have changed since the preview, so nothing was stored. "
                "Check the new preview, and upload again."
            )
        return uploads.upload(call.service, call.viewer, content, file.filename, options, further)

    dataset, is_new = await call.with_content(file, store)
    if is_new:
        return done(links(dataset)["page"], f"Stored as {dataset.name}{_seen_by(call, dataset)}.")
    exists = f"You already uploaded this file with these choices, as '{dataset.name}'{_seen_by(call, dataset)}."
    if dataset.public != options.public and not call.service.settings.is_open:
        advice = "Nothing was stored. Change who sees that dataset on its page, or give this copy another name."
        raise ConflictError(f"{exists} {advice}", field="public")
    return done(links(dataset)["page"], f"{exists} Nothing new was stored.")


@router.get("")
def upload_page(call: Call) -> Response:
    return _form_page(call)


@router.post("/preview")
async def upload_preview(call: Call, form: Posted) -> Response:
    try:
        shown = await _preview(call, form)
    except _REFUSALS as error:
        return _answer(call, form, error, {})
    return _answer(call, form, InputError(why) if (why := shown["preview"].error) else None, shown, 200)


@router.post("")
async def upload_from_page(call: Call, form: Posted) -> Response:
    try:
        return await _upload(call, form)
    except _REFUSALS as error:
        shown = {}
        with suppress(*_REFUSALS):
            shown = await _preview(call, form)
        return _answer(call, form, error, shown)

"""Uploading a dataset, and seeing first how it would be read."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Response, UploadFile

from beatknn.errors import InputError
from beatknn.services.datasets import uploads
from beatknn.services.schemas.datasets import PreviewView, UploadOptions
from beatknn.web.dependencies import Call
from beatknn.web.links import links
from beatknn.web.pages.inputs import BLANK, REFUSALS, Posted, Typed, see
from beatknn.web.pages.rendering import page, refusal

router = APIRouter(prefix="/upload")

_TEMPLATE = "upload/page.html"
_MOST_COLUMNS = 300


@dataclass(frozen=True)
class ColumnChoice:
    position: str
    """What the form sends for it."""
    name: str
    cells: list[str]
    read_as: str


def _positions(names: Sequence[str]) -> list[str]:
    """A name wins over a position, so where a column is called "2" the second is sent as "02"."""
    taken = {part.strip() for name in names for part in name.split(",")}
    positions = []
    for index in range(len(names)):
        position = str(index + 1)
        while position in taken:
            position = f"0{position}"
        positions.append(position)
    return positions


def _choices(preview: PreviewView) -> list[ColumnChoice]:
    """Of a very wide table, both ends: there the target and the identifiers are."""
    read_as = {}
    if reading := preview.reading:
        for feature in reading.features:
            read_as[feature.name] = feature.kind + (f", {feature.missing:,} missing" if feature.missing else "")
        read_as |= {column.name: f"left out: {column.reason}" for column in reading.dropped}
        read_as[reading.target] = "target"
    choices = [
        ColumnChoice(position, name, [row[index] for row in preview.cells[:4]], read_as.get(name, ""))
        for index, (position, name) in enumerate(zip(_positions(preview.columns), preview.columns, strict=True))
    ]
    return choices if len(choices) <= _MOST_COLUMNS else choices[: _MOST_COLUMNS - 20] + choices[-20:]


def _sent(form: Typed) -> tuple[UploadFile, UploadOptions]:
    if form.file is None:
        raise InputError("Choose a file first.")
    return form.file, form.parse(UploadOptions)


@router.get("")
def upload_page(call: Call) -> Response:
    return page(call.request, _TEMPLATE, typed=BLANK, preview=None, columns=[])


@router.post("/preview")
async def upload_preview(call: Call, form: Posted) -> Response:
    try:
        file, options = _sent(form)
        preview = await call.with_content(
            file, lambda content: uploads.preview(call.service, call.viewer, content, options)
        )
    except REFUSALS as error:
        return refusal(call.request, error, _TEMPLATE, typed=form, preview=None, columns=[])
    return page(call.request, _TEMPLATE, typed=form, preview=preview, columns=_choices(preview), problem=preview.error)


@router.post("")
async def upload_from_page(call: Call, form: Posted) -> Response:
    try:
        file, options = _sent(form)
        dataset, _ = await call.with_content(
            file, lambda content: uploads.upload(call.service, call.viewer, content, file.filename, options)
        )
    except REFUSALS as error:
        return refusal(call.request, error, _TEMPLATE, typed=form, preview=None, columns=[])
    return see(links(dataset)["page"])

"""Datasets."""

from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Form, Query, Response, UploadFile
from pydantic import create_model

from beatknn.ingest.raw import Limits
from beatknn.options import FurtherFiles, UploadOptions, described, option
from beatknn.services import datasets, downloads
from beatknn.services.boards import dataset_changes
from beatknn.services.runs import uploads
from beatknn.services.schemas import Page
from beatknn.services.schemas.datasets import (
    CopyRequest,
    DatasetChange,
    DatasetQuery,
    DatasetSummary,
    DatasetView,
    PreviewView,
)
from beatknn.web.dependencies import CSV, MULTIPART, Call, CsvResponse, Wait, content_of
from beatknn.web.links import DatasetItem, DatasetReply, links

router = APIRouter(prefix="/datasets", tags=["Datasets"])


class _FileAndOptions(UploadOptions):
    file: UploadFile

    def options(self) -> UploadOptions:
        return UploadOptions(**self.model_dump(include=set(UploadOptions.model_fields), exclude_unset=True))

    def further_files(self) -> FurtherFiles:
        return FurtherFiles(**{name: content_of(getattr(self, name)) for name in FurtherFiles.model_fields})


if TYPE_CHECKING:
    UploadForm = _FileAndOptions
else:
    _FILES = {name: (UploadFile | None, option(None, about)) for name, about in described(FurtherFiles).items()}
    UploadForm = create_model("UploadForm", __base__=_FileAndOptions, **_FILES)

Upload = Annotated[UploadForm, Form(media_type=MULTIPART)]


@router.post(
    "",
    status_code=202,
    responses={200: {"model": DatasetReply, "description": "Sent before."}},
    response_model=DatasetReply,
)
async def upload_dataset(call: Call, form: Upload, response: Response) -> DatasetView:
    """Store a table, and start its baseline and its complexity."""
    dataset, is_new = await call.with_content(
        form.file,
        lambda content: uploads.upload(
            call.service, call.viewer, content, form.file.filename, form.options(), form.further_files()
        ),
    )
    response.status_code = 202 if is_new else 200
    response.headers["Location"] = links(dataset)["self"]
    return dataset


@router.post("/preview")
async def preview_dataset(call: Call, form: Upload) -> PreviewView:
    """See how a file would be read. Nothing is stored."""
    return await call.with_content(
        form.file,
        lambda content: uploads.preview(call.service, call.viewer, content, form.options(), form.further_files()),
    )


@router.get("", response_model=Page[DatasetItem])
def list_datasets(call: Call, query: Annotated[DatasetQuery, Query()]) -> Page[DatasetSummary]:
    """The datasets that you can see, newest first."""
    return call.with_next(datasets.list_datasets(call.service, call.viewer, query), query)


@router.get("/limits")
def upload_limits(call: Call) -> Limits:
    """How large a table this service takes."""
    return call.service.limits


@router.get("/{dataset_id}", response_model=DatasetReply)
async def get_dataset(call: Call, dataset_id: str, wait: Wait = 0) -> DatasetView:
    """How it was read. `wait` waits for its baseline."""
    return await call.waited(
        lambda: datasets.get_dataset(call.service, call.viewer, dataset_id),
        wait,
        lambda found: found.baseline,
    )


@router.patch("/{dataset_id}", response_model=DatasetReply)
def change_dataset(call: Call, dataset_id: str, change: DatasetChange) -> DatasetView:
    """Publish, rename, describe or hide it, or change a sealed one's rules."""
    return dataset_changes.change_dataset(call.service, call.viewer, dataset_id, change)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(call: Call, dataset_id: str) -> None:
    """Remove the data and all computed from it. Others keep their submissions' scores and verdicts."""
    dataset_changes.delete_dataset(call.service, call.viewer, dataset_id)


@router.post(
    "/{dataset_id}/copies",
    status_code=202,
    responses={200: {"model": DatasetReply, "description": "Made before."}},
    response_model=DatasetReply,
)
def copy_dataset(call: Call, dataset_id: str, request: CopyRequest, response: Response) -> DatasetView:
    """Make a private copy of your dataset, with the folds that its rows call for or without a feature, and tune it."""
    dataset, is_new = uploads.copy_dataset(call.service, call.viewer, dataset_id, request)
    response.status_code = 202 if is_new else 200
    response.headers["Location"] = links(dataset)["self"]
    return dataset


@router.get("/{dataset_id}/data.csv", **CSV)
def download_data(call: Call, dataset_id: str) -> CsvResponse:
    """row_id, the features as read, and the target, which is empty where it is sealed."""
    return CsvResponse(downloads.data_csv(call.service, call.viewer, dataset_id))


@router.get("/{dataset_id}/folds.csv", **CSV)
def download_folds(call: Call, dataset_id: str) -> CsvResponse:
    """Each row's test fold, and its group if rows stay together. A single split lists its test rows alone."""
    return CsvResponse(downloads.folds_csv(call.service, call.viewer, dataset_id))


@router.get("/{dataset_id}/groups.csv", **CSV)
def download_groups(call: Call, dataset_id: str) -> CsvResponse:
    """Every row's `group`, or its rank in `time`, if the dataset has them: to tune a method as k-NN is tuned."""
    return CsvResponse(downloads.groups_csv(call.service, call.viewer, dataset_id))

"""A report's archive: what was frozen with it, and all its exports."""

import tempfile
import zipfile
from collections.abc import Iterator

from fastapi.responses import StreamingResponse

from beatknn.services.reports import reports
from beatknn.services.schemas.reports import ReportView
from beatknn.settings import MEGABYTE
from beatknn.web.dependencies import Caller
from beatknn.web.exports.report import TEXT_FILES, latex_document, rank_diagram
from beatknn.web.pages.rendering import origin_of


class ZipResponse(StreamingResponse):
    media_type = "application/zip"


def archive_of(call: Caller, report: ReportView) -> ZipResponse:
    """It is put together on disk, one file at a time."""
    frozen_names = reports.archive_names(call.service, call.viewer, report.id)  # a large one waits its turn here

    def chunks() -> Iterator[bytes]:
        with tempfile.TemporaryFile() as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in _files(call, report, frozen_names):
                    entry = zipfile.ZipInfo(name, report.created_at.timetuple()[:6])
                    entry.external_attr = 0o644 << 16
                    archive.writestr(
                        entry, content, zipfile.ZIP_STORED if name.endswith(".npz") else zipfile.ZIP_DEFLATED
                    )
            file.seek(0)
            while chunk := file.read(MEGABYTE):
                yield chunk

    return ZipResponse(chunks(), headers={"Content-Disposition": f'attachment; filename="report-{report.id[:8]}.zip"'})


def _files(call: Caller, report: ReportView, frozen_names: list[str]) -> Iterator[tuple[str, str | bytes]]:
    yield "report.json", report.model_dump_json(indent=1, exclude={"editable"})
    yield "report.tex", latex_document(report)
    yield "ranks.pdf", call.request.app.state.chart_cache.file(rank_diagram(report), "pdf")
    for name, write in TEXT_FILES.items():
        yield name, write(report, origin_of(call.request))
    for name in frozen_names:
        yield name, reports.archive_file(call.service, call.viewer, report.id, name)

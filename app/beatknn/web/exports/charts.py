"""Charts as SVG and PDF files."""

import hashlib
import pickle
import threading
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache
from fastapi import APIRouter, Request, Response

from beatknn.charts.canvas import MEDIA_TYPES, Format, render
from beatknn.charts.dark import darken
from beatknn.services.reports.reports import get_report
from beatknn.services.schemas.complexity import MeasureQuery
from beatknn.services.schemas.leaderboards import StandingsQuery
from beatknn.settings import MEGABYTE
from beatknn.web.dependencies import Call
from beatknn.web.exports import drawings
from beatknn.web.exports.report import rank_diagram
from beatknn.web.pages.inputs import query_as

router = APIRouter()

SVG_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}
_FORMATS: tuple[Format, ...] = ("svg", "pdf")


class ChartCache:
    """Keyed by what is drawn, which is read afresh for each viewer: nothing is stale, and nothing leaks."""

    def __init__(self) -> None:
        self._files: LRUCache[bytes, bytes] = LRUCache(64 * MEGABYTE, getsizeof=len)
        self._lock = threading.Lock()

    def file(self, drawing: drawings.Drawing, format: Format) -> bytes:
        key = hashlib.sha256(pickle.dumps((drawing, format))).digest()  # never loaded
        with self._lock:
            content = self._files.get(key)
        if content is None:
            content = render(drawing(), format)
            with self._lock:
                self._files[key] = content
        return content


def _add(path: str, chart: drawings.Chart, subject_of: Callable[[Request], Any], format: Format) -> None:
    def draw_chart(call: Call, dark: bool = False) -> Response:
        drawing = chart(call.service, call.viewer, subject_of(call.request))
        content = call.request.app.state.chart_cache.file(drawing, format)
        if format == "pdf":
            return Response(content, media_type=MEDIA_TYPES[format])
        return Response(darken(content) if dark else content, 200, SVG_HEADERS, MEDIA_TYPES[format])

    router.add_api_route(f"{path}.{format}", draw_chart)


def _in_path(name: str) -> Callable[[Request], Any]:
    return lambda request: request.path_params[name]


for _format in _FORMATS:
    _add("/charts/ranks", drawings.ranks, lambda request: query_as(StandingsQuery, request), _format)
    _add("/charts/gains", drawings.gains, lambda request: query_as(MeasureQuery, request), _format)
    _add("/reports/{report_id}/charts/ranks", lambda *of: rank_diagram(get_report(*of)), _in_path("report_id"), _format)
    for _subjects, _charts in drawings.OF_A_SUBJECT.items():
        _id = f"{_subjects.removesuffix('s')}_id"
        for _name, _chart in _charts.items():
            _add(f"/{_subjects}/{{{_id}}}/charts/{_name}", _chart, _in_path(_id), _format)

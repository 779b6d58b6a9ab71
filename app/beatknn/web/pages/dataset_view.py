"""Gathers what a dataset's page shows, for the site and for the report."""

from base64 import b64encode
from dataclasses import dataclass
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached
from markupsafe import Markup

from beatknn.charts.canvas import render
from beatknn.charts.theme import darken
from beatknn.complexity import MEASURES
from beatknn.ingest import TOOLS, lines_for
from beatknn.job_status import ACTIVE
from beatknn.knn.grid.reduction import REDUCTIONS
from beatknn.knn.grid.trade_off import SEARCHES
from beatknn.knn.grid.validation import grid_metric
from beatknn.knn.protocols import NEWEST
from beatknn.metrics import MetricName
from beatknn.services import downloads
from beatknn.services.access import Viewer
from beatknn.services.boards import leaderboards
from beatknn.services.context import Service
from beatknn.services.datasets import datasets
from beatknn.services.runs import complexity, grids, learning_curves, runs, upgrading
from beatknn.services.schemas.common import Paging
from beatknn.spreadsheet import csv_text
from beatknn.web.exports import drawings, paragraph
from beatknn.web.pages.formats import Scale
from beatknn.web.pages.rendering import STATIC, Pager, templates

BOARD_SIZE = 50
_TOP_OF_THE_BOARD = Paging(limit=BOARD_SIZE)
_RECENT_RUNS = Paging(limit=10)


@cached(LRUCache(1024), key=lambda _service, _viewer, run_id, _metric: run_id, lock=Lock())
def _gains_by_option(service: Service, viewer: Viewer, run_id: str, metric: MetricName) -> list[grids.OptionGain]:
    """A result never changes. The caller has found that the viewer may see this run."""
    return grids.gains_by_option(downloads.grid_of(service, viewer, run_id), grid_metric(metric))


def dataset_context(service: Service, viewer: Viewer, dataset_id: str, board_page: int = 1) -> dict[str, Any]:
    """Each job is read before what its end changes, so a page that shows no job at work is complete."""
    dataset, pager = datasets.get_dataset(service, viewer, dataset_id), Pager("page", board_page, BOARD_SIZE)
    upgrade = None
    if dataset.protocol < NEWEST.number:
        upgrade = upgrading.baseline_under(service, viewer, dataset_id, NEWEST.number)
        dataset = datasets.get_dataset(service, viewer, dataset_id)
    run = runs.get_run(service, viewer, dataset.baseline.id) if dataset.baseline else None
    result = run.result if run else None
    board = leaderboards.dataset_board(service, viewer, dataset_id, pager.paging)
    top = board if board_page == 1 else leaderboards.dataset_board(service, viewer, dataset_id, _TOP_OF_THE_BOARD)
    measured = complexity.peek_complexity(service, viewer, dataset_id)
    curve = learning_curves.peek_curve(service, viewer, dataset_id)
    experiments = runs.list_runs(service, viewer, dataset_id, _RECENT_RUNS, baselines=False).items
    return {
        "dataset": dataset,
        "run": run,
        "result": result,
        "upgrade": upgrade,
        "newest_protocol": NEWEST.number,
        "rows_header": csv_text([[feature.name for feature in dataset.features]]),
        "lines_by_tool": {
            tool: lines_for(tool, classification=dataset.task == "classification", forward=dataset.folding == "time")
            for tool in TOOLS
        },
        "board": board,
        "top_of_board": top,
        "board_pager": pager,
        "scale": Scale.around(entry for entry in board.entries if entry.rank),
        "gains_by_option": _gains_by_option(service, viewer, run.id, dataset.metric) if run and result else [],
        "curve": curve,
        "measured": measured,
        "measures": MEASURES,
        "experiments": experiments,
        "reductions": REDUCTIONS,
        "searches": SEARCHES,
        "paragraph": result and paragraph.of_baseline(dataset, result),
        "working": any(
            job and job.status in ACTIVE for job in (run, upgrade, curve, measured, *experiments, *board.pending)
        ),
    }


# A dataset's page as one file that needs no server.


@dataclass(frozen=True)
class _Report:
    service: Service
    viewer: Viewer

    @property
    def styles(self) -> Markup:
        return Markup((STATIC / "site.css").read_text(encoding="utf-8"))

    def chart(self, path: str) -> list[str]:
        """The chart at this address as data URIs: light, then dark."""
        _, subjects, subject_id, _, name = path.split("/")
        svg = render(drawings.OF_A_SUBJECT[subjects][name](self.service, self.viewer, subject_id)())
        return [f"data:image/svg+xml;base64,{b64encode(content).decode()}" for content in (svg, darken(svg))]


def dataset_report(service: Service, viewer: Viewer, dataset_id: str) -> str:
    context = dataset_context(service, viewer, dataset_id)
    return templates.get_template("dataset/page.html").render(context, report=_Report(service, viewer))

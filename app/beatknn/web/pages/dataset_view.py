"""Gathers what a dataset's page shows, for the site and for the report."""

from typing import Any

from beatknn.complexity import MEASURES
from beatknn.knn.cheap import REDUCTIONS, SEARCHES
from beatknn.services import complexity, datasets, downloads, grids, leaderboards, runs
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.views.common import Paging
from beatknn.store.tables import ACTIVE
from beatknn.web.pages import paragraph
from beatknn.web.pages.rendering import Pager
from beatknn.web.pages.scales import Scale

BOARD_SIZE = 50
_RECENT_RUNS = Paging(limit=10)


def dataset_context(service: Service, viewer: Viewer, dataset_id: str, board_page: int = 1) -> dict[str, Any]:
    dataset, pager = datasets.get_dataset(service, viewer, dataset_id), Pager("page", board_page, BOARD_SIZE)
    run = runs.get_run(service, viewer, dataset.baseline.id) if dataset.baseline else None
    result = run.result if run else None
    # Read after the run, whose end opens the board: a page with a result is never without its entries.
    board = leaderboards.dataset_board(service, viewer, dataset_id, pager.paging)
    measured = complexity.peek_complexity(service, viewer, dataset_id)
    experiments = [r for r in runs.list_runs(service, viewer, dataset_id, _RECENT_RUNS).items if not r.baseline]
    grid = downloads.grid_of(service, viewer, run.id) if run and result else None
    return {
        "dataset": dataset,
        "run": run,
        "result": result,
        "board": board,
        "board_pager": pager,
        "scale": Scale.around(entry for entry in board.entries if entry.rank),
        "purchases": grids.purchases(grid, dataset.metric) if grid else [],
        "measured": measured,
        "measures": MEASURES,
        "experiments": experiments,
        "reductions": REDUCTIONS,
        "searches": SEARCHES,
        "paragraph": result and paragraph.of_baseline(dataset, result),
        "working": any(job and job.status in ACTIVE for job in (run, measured, *experiments, *board.pending)),
    }

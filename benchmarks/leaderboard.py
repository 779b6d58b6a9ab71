"""The boards with 1,000 datasets and 20,000 submissions stored, over HTTP on both databases.

Nothing changes between the requests, so all but the first find the ranking already computed.
"""

import tempfile
from contextlib import closing

import httpx

from benchmarks.common import median_seconds, parser_for, row, table
from tests.crowd import BOARD_PATHS, crowd
from tests.servers import Postgres, Serve
from tests.site import Site


def milliseconds(folder, database_url):
    with closing(Site(database_url)) as site:
        paths = crowd(site, datasets=1000, methods=20)
    with (
        Serve(folder, "--workers", 0, database_url=database_url) as serve,
        httpx.Client(base_url=serve.url) as http,
    ):
        return [1000 * median_seconds(lambda path: http.get(path).raise_for_status(), path, times=11) for path in paths]


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        times = [milliseconds(folder, url) for url in (f"sqlite:///{folder}/crowd.sqlite3", postgres.new_database())]
    table("Route, median of 11", "SQLite", "Postgres")
    for path, *each in zip(BOARD_PATHS, *times, strict=True):
        row(f"`{path}`", *(f"{ms:.0f} ms" for ms in each))

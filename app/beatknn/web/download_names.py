"""Names each file that is saved from the service after its dataset: iris-folds.csv, not a ninth folds.csv."""

import unicodedata
from urllib.parse import quote

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from beatknn.services.datasets.naming import names_of

_LONGEST_PART = 40


def _safe(name: str) -> str:
    """Letters and digits of any script, with hyphens for everything else."""
    kept = (character if unicodedata.category(character)[0] in "LMN" or character == "_" else " " for character in name)
    return "-".join("".join(kept).split())[:_LONGEST_PART]


async def content_disposition(request: Request) -> str | None:
    """For a route whose path ends in a file's name. `inline` leaves a browser to show what it can."""
    stem, dot, suffix = request.url.path.rpartition("/")[2].rpartition(".")
    if not (dot and request.path_params):
        return None
    names = await run_in_threadpool(names_of, request.app.state.service, request.state.viewer, request.path_params)
    if not names:
        return None
    parts = [_safe(name) for name in (*names, stem)]
    plain = "-".join(part for part in parts if part and part.isascii())
    whole = quote("-".join(filter(None, parts)))
    return f"inline; filename=\"{plain}.{suffix}\"; filename*=UTF-8''{whole}.{suffix}"

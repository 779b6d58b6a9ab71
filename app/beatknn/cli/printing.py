"""The API's JSON as text for a terminal."""

import json
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import click

from beatknn.metrics import get_metric, with_deviation
from beatknn.table import Dependence

Json = dict[str, Any]


def printable(line: str) -> str:
    """Names come from files and from other users, and must not steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in line)


def show(lines: Iterable[str], *, err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def figure(value: float | None, metric: str, sign: str = "") -> str:
    if value is None:
        return ""
    return f"{100 * value:{sign}.2f}%" if get_metric(metric).percent else f"{value:{sign}.5g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [header, *(["" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def reading(dataset: Json) -> list[str]:
    classes = f", {dataset['n_classes']} classes" if dataset["n_classes"] else ""
    return [
        f"{dataset['name']}: {dataset['task']} of {dataset['target']!r}, "
        f"{dataset['rows']:,} rows, {dataset['n_features']:,} features{classes}",
        *(f"  {sentence}" for sentence in _scope(dataset)),
        *(f"  left out {column['name']!r}: {column['reason']}" for column in dataset["dropped"]),
        *(f"  note: {note}" for note in dataset["notes"]),
    ]


def _scope(dataset: Json) -> list[str]:
    found = Dependence(**dataset["dependence"])
    other_way = " --split rows deals the rows at random." if found.use == "found" else ""
    return [f"{found.explanation}{other_way}"] if found.explanation else []


def cautions(dataset: Json) -> list[str]:
    found = [dataset["scope_warning"]] if dataset["scope_warning"] else []
    if deciding := dataset["deciding_feature"]:
        found.append(f"`{deciding}` alone nearly decides the target. --ignore {shlex.quote(deciding)} leaves it out.")
    return [f"  warning: {caution}" for caution in found]


def _best_of_grid(best: Json, metric: str) -> str:
    own = best.get("metric", metric)
    return figure(best["score"], own) + ("" if own == metric else f" in {get_metric(own).label}")


def tuned(result: Json, dataset: Json, rows: str | None = None) -> list[str]:
    """`rows` says what the score is of, if the dataset's scope does not."""
    metric, interval = result["metric"], result["interval"]
    spread = f" (95% interval {figure(interval[0], metric)} to {figure(interval[1], metric)})" if interval else ""
    scope = rows or dataset["scope"]
    lines = [f"Tuned k-NN, nested {metric}: {figure(result['score'], metric)} on {scope}{spread}", *cautions(dataset)]
    if result["score_by_rows"] is not None:
        leak = Dependence(**dataset["dependence"]).leak
        lines.append(f"  on folds dealt by rows: {figure(result['score_by_rows'], metric)}; there, {leak}")
    lines.append(f"  {result['model_in_words']}")
    if result["features"]:
        important = ", ".join(f"{each['name']} {each['importance']:.0%}" for each in result["features"][:5])
        lines.append(f"  most important features: {important}")
    if result["ensemble"] and result["ensemble"]["score"] != result["score"]:
        lines.append(f"  k-NN ensemble, nested: {figure(result['ensemble']['score'], metric)}")
    if result["classic_score"] is not None:
        lines.append(f"Classic k-NN, nested {metric}: {figure(result['classic_score'], metric)}")
        lines.append(f"  {result['grid_choice_in_words']}")
    best = _best_of_grid(result["best_of_grid"], metric)
    lines.append(f"  best of {result['grid_size']:,} settings (optimistic): {best}")
    return lines + [f"  note: {note}" for note in result["notes"]]


def verdict(submission: Json) -> list[str]:
    heading = [f"Verdict: {submission['verdict']}"] if submission["verdict"] else []
    advice = [text for text in [submission.get("advice")] if text and text not in submission["summary"]]
    return [
        *heading,
        submission["summary"],
        *advice,
        *submission["flags"],
        *submission.get("notes", ()),
        *submission.get("warnings", ()),
    ]


def _public_score(entry: Json) -> str | None:
    if entry.get("scored_on") != "public":
        return None
    return "(its entrant's best public score)" if entry["held"] else "(public score)"


def board(found: Json) -> list[str]:
    metric = found["metric"]
    rows = (
        (
            entry["rank"],
            entry["label"],
            with_deviation(figure(entry["score"], metric), entry["deviation"]),
            "" if entry["is_baseline"] else figure(entry["difference"], metric, "+"),
            "gold standard" if entry["is_baseline"] else entry["verdict"] or _public_score(entry),
            entry["evidence"] + (", implausible" if entry["flags"] else ""),
        )
        for entry in found["entries"]
    )
    pending = [f"{entry['method']}: {entry['error'] or entry['status']}" for entry in found["pending"]]
    return table(("rank", "method", metric, "against k-NN", "verdict", "evidence"), rows) + pending


def standings(found: Json) -> list[str]:
    rows = (
        (
            entry["place"],
            entry["label"] + (f" ({entry['flagged']} implausible)" if entry["flagged"] else ""),
            f"{entry['rating']:.0f}",
            "" if entry["is_baseline"] else "{:.0f} to {:.0f}".format(*entry["rating_interval"]),
            f"{entry['tables']} of {found['tables']}",
            "" if entry["is_baseline"] else f"{entry['wins']}/{entry['ties']}/{entry['losses']}",
            entry["on_these_datasets"],
            entry["on_datasets_like_these"],
            entry["evidence"],
        )
        for entry in sorted(found["entries"] + found["unranked"], key=lambda one: (not one["place"], -one["rating"]))
    )
    header = ("place", "method", "rating", "95%", "datasets", "win/tie/loss", "on these", "like these", "evidence")
    return [*table(header, rows), *found["notes"]]

"""`beatknn reproduce kordos`: the k-NN rows of Tables 1-5 and Figs. 1-3, beside what was published."""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from beatknn.charts.canvas import MEDIA_TYPES, render
from beatknn.charts.kordos import borders_figure, curves_figure, power_text
from beatknn.errors import InputError
from beatknn.ingest import ReadOptions, read_dataset
from beatknn.knn.folds import make_folds
from beatknn.knn.grid import Setting
from beatknn.knn.tuning.nested_cv import PROTOCOL
from beatknn.problem import Folds, Problem
from beatknn.reproduce.kordos import experiments
from beatknn.reproduce.kordos.published import PAPER, Published, published, reported_scores

__all__ = ["DATASETS", "find_files", "reported_scores", "reproduce"]


class PaperDataset(NamedTuple):
    title: str
    rows: int
    features: int


DATASETS = {
    "wbc_683": PaperDataset("Wisconsin breast cancer", 683, 9),
    "appendicitis": PaperDataset("Appendicitis", 106, 7),
    "pima": PaperDataset("Diabetes", 768, 8),
    "iris": PaperDataset("Iris", 150, 4),
    "ionosphere": PaperDataset("Ionosphere", 351, 34),
}
"""By the stem of the file, in the order of the paper's tables."""

TOLERANCE = 0.01

_FIGURES = {"appendicitis": "kordos-fig2", "pima": "kordos-fig3"}
_SCALINGS = {"none": "raw", "minmax": "min-max", "zscore": "z-score"}


class _Row(NamedTuple):
    """A k-NN row of the paper. `lowest` and `highest` are over the repeats of the closest reading."""

    table: int
    dataset: str
    method: str
    published: float
    literal: float
    closest: float
    lowest: float
    highest: float
    closest_scaling: str
    closest_p: float
    within_one_point: str


def find_files(data_dir: Path) -> dict[str, Path]:
    """The five CSV files, in `data_dir` or in one of its folders."""
    if not data_dir.is_dir():
        raise InputError(f"{data_dir} is not a folder. Give the folder that holds {_file_names(DATASETS)}.")
    folders = [data_dir, *sorted(path for path in data_dir.iterdir() if path.is_dir())]
    lacking = {folder: [stem for stem in DATASETS if not (folder / f"{stem}.csv").is_file()] for folder in folders}
    folder = min(folders, key=lambda folder: len(lacking[folder]))
    if lacking[folder]:
        raise InputError(f"{folder} lacks {_file_names(lacking[folder])}. Give the folder with all five sets.")
    return {stem: folder / f"{stem}.csv" for stem in DATASETS}


def reproduce(data_dir: Path, out_dir: Path, echo: Callable[[str], None] = print, repeats: int = 10) -> None:
    """Write kordos.md, kordos-knn-rows.csv, kordos-nested.csv and the figures to `out_dir`."""
    problems = {stem: _read(stem, path) for stem, path in find_files(data_dir).items()}
    out_dir.mkdir(parents=True, exist_ok=True)
    rows, nested = [], {}
    for stem, problem in problems.items():
        echo(f"{DATASETS[stem].title}: {repeats} × 10 folds")
        folds = make_folds(problem, repeats=repeats)[0]
        theirs = [row for row in published() if row.dataset == stem and row.k]
        rows += _knn_rows(problem, folds, theirs)
        nested[stem] = experiments.nested(problem, folds)
        if stem in _FIGURES:
            _save(_curves(stem, problem, folds, theirs[0]), out_dir / _FIGURES[stem])
    columns = [f"{setting.k}-NN, {power_text(setting.p)}" for setting in experiments.BORDER_SETTINGS]
    _save(borders_figure(experiments.borders(), columns), out_dir / "kordos-fig1")

    _write_csv(out_dir / "kordos-knn-rows.csv", [_Row._fields, *rows])
    scores = [
        (stem, one.evaluation.score, *(one.evaluation.interval or ()), one.best_of_grid) for stem, one in nested.items()
    ]
    _write_csv(out_dir / "kordos-nested.csv", [("dataset", "nested", "low", "high", "best_of_grid"), *scores])
    report = _report(rows, nested, problems["ionosphere"], repeats)
    (out_dir / "kordos.md").write_text(report, encoding="utf-8")
    echo(f"\n{report}\nThe tables and Figs. 1-3 are in {out_dir}.")


def _file_names(stems: Iterable[str]) -> str:
    return ", ".join(f"{stem}.csv" for stem in stems)


def _read(stem: str, path: Path) -> Problem:
    try:
        table = read_dataset(path.read_bytes(), ReadOptions(task="classification"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    problem, expected = table.problem, DATASETS[stem]
    # A constant column may have been dropped; it has no effect on any distance.
    if problem.n_rows != expected.rows or not problem.n_features <= expected.features < len(table.columns):
        raise InputError(
            f"{path} has {problem.n_rows} rows and {problem.n_features} features; the paper's {expected.title} "
            f"has {expected.rows} and {expected.features}, with the class last. Use that version."
        )
    return problem


def _knn_rows(problem: Problem, folds: Folds, theirs: Sequence[Published]) -> list[_Row]:
    """The paper's k-NN rows beside ours. The closest reading has the least total gap to a table's three figures."""
    scores = experiments.table_rows(problem, folds, theirs[0].k or 0)
    means = scores.mean(axis=2)
    closest = int(np.abs(means - [row.accuracy for row in theirs]).sum(axis=1).round(9).argmin())
    rows = []
    for row, literal, ours in zip(theirs, means[0].tolist(), scores[closest], strict=True):
        near = [abs(score - row.accuracy) <= TOLERANCE for score in (literal, ours.mean())]
        outcome = "yes" if near[0] else "closest reading only" if near[1] else "no"
        figures = row.accuracy, literal, float(ours.mean()), float(ours.min()), float(ours.max())
        rows.append(_Row(row.table, row.dataset, row.method, *figures, *experiments.READINGS[closest], outcome))
    return rows


def _curves(stem: str, problem: Problem, folds: Folds, plain: Published) -> Figure:
    panels = {
        f"{DATASETS[stem].title}, {_SCALINGS[scaling]} features": by_power
        for scaling, by_power in experiments.curves(problem, folds).items()
    }
    return curves_figure(panels, experiments.CURVE_KS, (plain.k or 0, plain.accuracy))


def _save(figure: Figure, stem: Path) -> None:
    for format in MEDIA_TYPES:
        stem.with_suffix(f".{format}").write_bytes(render(figure, format))


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([round(c, 6) if isinstance(c, float) else c for c in row] for row in rows)


def _markdown(header: str, rows: Iterable[Sequence[object]]) -> str:
    """Floats are accuracies, shown in percent."""
    names = header.split(" | ")
    cells = ([f"{100 * c:.1f}" if isinstance(c, float) else str(c) for c in row] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (names, ["---"] * len(names), *cells))


def _span(bounds: Iterable[float]) -> str:
    return "–".join(f"{100 * bound:.1f}" for bound in bounds)


def _report(rows: Sequence[_Row], nested: dict[str, experiments.NestedScore], ionosphere: Problem, repeats: int) -> str:
    def best_published(stem: str, knn: bool) -> Published:
        return max((r for r in published() if r.dataset == stem and bool(r.k) == knn), key=lambda r: r.accuracy)

    knn_rows = _markdown(
        "table | method | published | raw, p = 2 | closest reading | its accuracy | over the repeats | within 1 point",
        (
            (
                f"{row.table}, {DATASETS[row.dataset].title}",
                row.method,
                row.published,
                row.literal,
                f"{_SCALINGS[row.closest_scaling]}, {power_text(row.closest_p)}",
                row.closest,
                _span((row.lowest, row.highest)),
                row.within_one_point,
            )
            for row in rows
        ),
    )
    nested_rows = _markdown(
        "dataset | best published k-NN | best published other | nested | 95% interval | best of grid (optimistic)",
        (
            (
                DATASETS[stem].title,
                best_published(stem, True).accuracy,
                best_published(stem, False).accuracy,
                one.evaluation.score,
                _span(one.evaluation.interval or ()),
                one.best_of_grid,
            )
            for stem, one in nested.items()
        ),
    )
    split = [100 * experiments.donors_split(ionosphere, Setting(k, p=1.0)) for k in (3, 13)]
    return (
        f"# {PAPER}\n\nAccuracy in percent, over {repeats} × 10 stratified folds with seed 0.\n\n"
        f"## The k-NN rows\n\n{knn_rows}\n\n"
        "The paper names neither p nor a scaling. The closest of six readings is picked after the fact.\n\n"
        f"Ionosphere, trained on its first {experiments.IONOSPHERE_TRAINING_ROWS} rows and tested on the rest, "
        f"with p = 1: 3-NN {split[0]:.1f}, 13-NN {split[1]:.1f}.\n\n"
        f"## The nested score (protocol {PROTOCOL})\n\n{nested_rows}\n"
    )

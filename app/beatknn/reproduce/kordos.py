"""`beatknn reproduce kordos`: the k-NN rows of Tables 1-5 and Figs. 1-3, beside what was published.

The paper gives each table's k, but not its p, its scaling or its folds. So each row is computed as the
text reads (raw features, p = 2) and under five other usual readings.
"""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from beatknn.charts.canvas import BLUE, INK, MARKERS, MEDIA_TYPES, RED, new_figure, render
from beatknn.compare.scores import Evaluation, evaluate
from beatknn.errors import InputError
from beatknn.ingest import ReadOptions, read_dataset
from beatknn.knn.grid.model import FittedKNN
from beatknn.knn.grid.settings import FIRST_GRID, Grid, Setting
from beatknn.knn.grid.tuning import PROTOCOL, Tuning
from beatknn.knn.protocols import PROTOCOLS
from beatknn.problem import Bools, Floats, Folds, Problem
from beatknn.staged import run_here

PAPER = "Kordos, Blachnik and Strzempa, Do We Need Whatever More than k-NN?"

# What the tables' bracketed numbers stand for in the paper's list of references.
_CITED = {
    "[11]": "Kordos 2005",
    "[12]": "Grabczewski 2003",
    "[13]": "Jankowski 1999",
    "[14]": "Adamczak 2001",
    "[17]": "Ster and Dobnikar 1996",
    "[18]": "Zarndt 1995",
    "[19]": "Weiss and Kapouleas 1990",
    "[20]": "the GhostMiner product page",
    "[21]": "the dataset results page at www.is.umk.pl",
}
_KNN = re.compile(r"(\d+)-NN")
_VARIANT = re.compile(r"(SVM|incNet)\b.+")


class Published(NamedTuple):
    dataset: str
    method: str
    accuracy: float
    table: int
    cited: str

    @property
    def k(self) -> int | None:
        """None if the method is not k-NN."""
        found = _KNN.match(self.method)
        return int(found[1]) if found else None


class ReportedScore(NamedTuple):
    dataset: str
    """The stem of its file."""
    method: str
    score: float
    source: str


def published() -> list[Published]:
    text = files("beatknn.reproduce").joinpath("kordos-tables.csv").read_text(encoding="utf-8")
    return [
        Published(dataset, method, round(float(percent) / 100, 3), int(table), cited)
        for dataset, method, percent, table, cited in csv.reader(text.splitlines()[1:])
    ]


def reported_scores() -> list[ReportedScore]:
    """Every row of the tables. A method has one name on all datasets, and none of the reference methods'.

    What a name loses (the k, a kernel, a network's size) goes into the source. A row that a table prints
    twice, from two sources, becomes one.
    """
    cited: dict[Published, list[str]] = {}
    for row in published():
        cited.setdefault(row._replace(cited=""), []).extend([_CITED[row.cited]] if row.k is None else [])
    return [
        ReportedScore(
            row.dataset,
            _VARIANT.sub(r"\1", _KNN.sub("k-NN", row.method)) + " (published)",
            row.accuracy,
            f'{PAPER} Table {row.table}, "{row.method}", '
            + (f"quoting {' and '.join(sources)}" if sources else "their own experiment"),
        )
        for row, sources in cited.items()
    ]


Reading = tuple[str, float]
"""Scaling and p."""

READINGS: tuple[Reading, ...] = tuple(itertools.product(("none", "minmax", "zscore"), (2.0, 1.0)))
"""The first is the literal one."""

WEIGHTINGS = (("uniform", "none"), ("exponential", "none"), ("exponential", "correlation"))
"""Vote and feature weights of a table's three k-NN rows: the paper's Eqs. 2 and 3."""

CURVE_KS = tuple(range(1, 51))
CURVE_POWERS = FIRST_GRID.p
CURVE_SCALINGS = ("none", "zscore")

BORDER_SETTINGS = (Setting(k=1), Setting(k=25), Setting(k=25, p=math.inf))
BORDER_ROWS, BORDER_SAMPLES, BORDER_PIXELS = 400, 30, 80

IONOSPHERE_TRAINING_ROWS = 200


@dataclass(frozen=True)
class NestedScore:
    evaluation: Evaluation
    best_of_grid: float


class Borders(NamedTuple):
    """One shape in the unit square, on a grid of pixels."""

    name: str
    inside: Bools
    predicted: list[Floats]
    """For each of BORDER_SETTINGS: the share of training samples under which a pixel is called inside."""


def _grid_scores(problem: Problem, folds: Folds, grid: Grid) -> dict[Setting, float]:
    result = run_here(Tuning(problem, folds, metric="accuracy", grid=grid))
    return dict(zip(result.grid_settings, result.grid_scores.tolist(), strict=True))


def table_rows(problem: Problem, folds: Folds, k: int) -> Floats:
    """The accuracy of each k-NN variant in the paper's tables, under each reading of the text, in each repeat."""
    settings = [[Setting(k, p, vote, scaling, weights) for vote, weights in WEIGHTINGS] for scaling, p in READINGS]
    grid = Grid((k,), (1.0, 2.0), ("uniform", "exponential"), FIRST_GRID.scaling, FIRST_GRID.feature_weights)
    repeats = [_grid_scores(problem, Folds(fold_of[None]), grid) for fold_of in folds.fold_of]
    return np.array([[[scores[setting] for scores in repeats] for setting in row] for row in settings])


def nested_score(problem: Problem, folds: Folds) -> NestedScore:
    """Protocol 1's nested score, and the optimistic best score of its grid."""
    result = run_here(Tuning(problem, folds, metric="accuracy"))
    best = float(result.grid_scores[result.best_of_grid])
    return NestedScore(evaluate(problem, folds, result.predictions, "accuracy", test=PROTOCOLS[1].test), best)


def curves(problem: Problem, folds: Folds) -> dict[str, dict[float, list[float]]]:
    """Figs. 2 and 3: for each scaling and p, unweighted k-NN's accuracy at each of CURVE_KS."""
    scores = _grid_scores(problem, folds, Grid(CURVE_KS, CURVE_POWERS, scaling=CURVE_SCALINGS))
    return {
        scaling: {p: [scores[Setting(k, p, scaling=scaling)] for k in CURVE_KS] for p in CURVE_POWERS}
        for scaling in CURVE_SCALINGS
    }


def donors_split(ionosphere: Problem, setting: Setting) -> float:
    """Accuracy on Ionosphere's original split: trained on the first 200 rows, and tested on the rest."""
    train = np.arange(ionosphere.n_rows) < IONOSPHERE_TRAINING_ROWS
    predicted = FittedKNN(ionosphere.take(train), setting).predict(ionosphere.X[~train]).values
    return float(np.mean(predicted == ionosphere.y[~train]))


def _square(points: Floats) -> Bools:
    return np.asarray(np.abs(points - 0.5).max(axis=1) < 0.25)


def _passage(points: Floats) -> Bools:
    across, up = np.abs(points - 0.5).T
    return np.asarray((across > 0.25) | (up < 0.05))


def borders() -> list[Borders]:
    """Fig. 1: what k-NN makes of corners and of a narrow passage, from seeded uniform samples."""
    axis = (np.arange(BORDER_PIXELS) + 0.5) / BORDER_PIXELS
    pixels, side = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2), (BORDER_PIXELS, BORDER_PIXELS)
    samples = np.random.RandomState(0).random_sample((BORDER_SAMPLES, BORDER_ROWS, 2))
    found = []
    for name, shape in (("Corners", _square), ("Narrow passage", _passage)):
        problems = [Problem(X, np.zeros(2, bool), shape(X).astype(np.float64), 2) for X in samples]
        shares = [
            np.mean([FittedKNN(problem, setting).predict(pixels).values for problem in problems], axis=0)
            for setting in BORDER_SETTINGS
        ]
        found.append(Borders(name, shape(pixels).reshape(side), [share.reshape(side) for share in shares]))
    return found


# `beatknn reproduce kordos`: the k-NN rows of Tables 1-5 and Figs. 1-3, beside what was published.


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
        folds = PROTOCOLS[1].make_folds(problem, repeats=repeats)[0]
        theirs = [row for row in published() if row.dataset == stem and row.k]
        rows += _knn_rows(problem, folds, theirs)
        nested[stem] = nested_score(problem, folds)
        if stem in _FIGURES:
            _save(_curves(stem, problem, folds, theirs[0]), out_dir / _FIGURES[stem])
    columns = [f"{setting.k}-NN, {power_text(setting.p)}" for setting in BORDER_SETTINGS]
    _save(borders_figure(borders(), columns), out_dir / "kordos-fig1")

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
        table = read_dataset(path.read_bytes(), ReadOptions(task="classification", protocol=2))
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
    scores = table_rows(problem, folds, theirs[0].k or 0)
    means = scores.mean(axis=2)
    closest = int(np.abs(means - [row.accuracy for row in theirs]).sum(axis=1).round(9).argmin())
    rows = []
    for row, literal, ours in zip(theirs, means[0].tolist(), scores[closest], strict=True):
        near = [abs(score - row.accuracy) <= TOLERANCE for score in (literal, ours.mean())]
        outcome = "yes" if near[0] else "closest reading only" if near[1] else "no"
        figures = row.accuracy, literal, float(ours.mean()), float(ours.min()), float(ours.max())
        rows.append(_Row(row.table, row.dataset, row.method, *figures, *READINGS[closest], outcome))
    return rows


def _curves(stem: str, problem: Problem, folds: Folds, plain: Published) -> Figure:
    panels = {
        f"{DATASETS[stem].title}, {_SCALINGS[scaling]} features": by_power
        for scaling, by_power in curves(problem, folds).items()
    }
    return curves_figure(panels, CURVE_KS, (plain.k or 0, plain.accuracy))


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


def _report(rows: Sequence[_Row], nested: dict[str, NestedScore], ionosphere: Problem, repeats: int) -> str:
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
    split = [100 * donors_split(ionosphere, Setting(k, p=1.0)) for k in (3, 13)]
    return (
        f"# {PAPER}\n\nAccuracy in percent, over {repeats} × 10 stratified folds with seed 0.\n\n"
        f"## The k-NN rows\n\n{knn_rows}\n\n"
        "The paper names neither p nor a scaling. The closest of six readings is picked after the fact.\n\n"
        f"Ionosphere, trained on its first {IONOSPHERE_TRAINING_ROWS} rows and tested on the rest, "
        f"with p = 1: 3-NN {split[0]:.1f}, 13-NN {split[1]:.1f}.\n\n"
        f"## The nested score (protocol {PROTOCOL})\n\n{nested_rows}\n"
    )


# Drawing Figs. 1-3.


_SHADES = LinearSegmentedColormap.from_list("share", ["white", "#9CCBE8"])


def power_text(p: float) -> str:
    return "p = ∞" if math.isinf(p) else f"p = {p:g}"


def borders_figure(shapes: Sequence[tuple[str, Bools, Sequence[Floats]]], columns: Sequence[str]) -> Figure:
    """A row a shape: its name, its pixels, and for each column how often k-NN calls a pixel inside."""
    figure = new_figure(7.2, 5.4)
    panels = figure.subplots(len(shapes), len(columns), squeeze=False)
    for row, (name, inside, predicted) in zip(panels, shapes, strict=True):
        row[0].set_ylabel(name)
        for axes, share in zip(row, predicted, strict=True):
            axes.imshow(share, cmap=_SHADES, vmin=0, vmax=1, origin="lower", interpolation="nearest")
            axes.contour(inside.astype(np.float64), levels=[0.5], colors=INK, linewidths=1, linestyles="dashed")
            axes.contour(share, levels=[0.5], colors=BLUE, linewidths=1.8)
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set_visible(True)
    for axes, title in zip(panels[0], columns, strict=True):
        axes.set_title(title)
    handles = [
        Line2D([], [], color=INK, linewidth=1, linestyle="dashed", label="true border"),
        Line2D([], [], color=BLUE, label="k-NN's median border"),
        Patch(color=_SHADES(1.0), label="how often k-NN says inside"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return figure


def curves_figure(
    panels: Mapping[str, Mapping[float, Sequence[float]]], ks: Sequence[int], published: tuple[int, float]
) -> Figure:
    """Accuracy against k, a line for each p, with the published (k, accuracy) marked."""
    figure = new_figure(8.4, 3.9)
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, by_power) in zip(row, panels.items(), strict=True):
        for (p, scores), marker in zip(by_power.items(), MARKERS, strict=False):
            percent = 100 * np.array(scores)
            axes.plot(ks, percent, label=power_text(p), marker=marker, markevery=7, markersize=4, linewidth=1.3)
        star = {"marker": "*", "markersize": 14, "color": RED, "markeredgecolor": INK, "linestyle": "none"}
        axes.plot(published[0], 100 * published[1], label=f"published, k = {published[0]}", **star)
        axes.set(title=title, xlabel="k")
    row[0].set_ylabel("accuracy, %")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure

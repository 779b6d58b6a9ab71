"""The whole study of Sánchez, Mollineda and Sotoca (2007): Figs. 1 to 6, and Tables 1 and 2."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from beatknn.charts.canvas import BLUE, INK, MARKERS, ORANGE, Style, new_figure, render
from beatknn.complexity import experiment, rank_datasets
from beatknn.complexity.experiment import FAMILIES, Curve, TrialResult, generate
from beatknn.errors import InputError
from beatknn.ingest import ReadOptions, read_dataset
from beatknn.problem import Problem


@dataclass(frozen=True)
class RealSet:
    file: str
    shape: tuple[int, int]
    """Rows and features."""
    published: TrialResult
    smaller_class_first: bool = False
    """The paper does not name its classes. Its accuracies by class show which one is class 1."""


REAL_SETS = {
    "Cancer": RealSet(
        "wbc_683.csv",
        (683, 9),
        TrialResult(1.38, 0.04, 0.22, 2.9e4, 6, 5, 1.61, 96.10, 95.49, 97.22, 97.07, 96.24, 98.61),
    ),
    "German": RealSet(
        "german_numeric.csv",
        (1000, 24),
        TrialResult(0.03, 0.77, 0.82, 3.4e5, 76, 133, 20.90, 64.67, 70.48, 51.11, 70.67, 90.48, 51.11),
    ),
    "Phoneme": RealSet(
        "phoneme.csv",
        (5404, 5),
        TrialResult(0.08, 0.25, 0.09, 0.02, 270, 194, 8.59, 88.71, 77.68, 93.28, 88.71, 77.68, 93.28),
        smaller_class_first=True,
    ),
}

Readings = Mapping[str, Mapping[str, TrialResult]]
"""Outcomes by reading (the paper's, or one of ours), then by dataset."""

_CELLS = {
    "F1": "{F1:.3g}",
    "F2": "{F2:.3g}",
    "N2": "{N2:.3g}",
    "D2": "{D2:.2g}",
    "D3 (1) (2)": "({D3_1:.0f}) ({D3_2:.0f})",
    "D3*": "{D3_star:.2f}",
    "NN (1) (2)": "{nn:.2f} ({nn_1:.2f}) ({nn_2:.2f})",
    "Best k-NN (1) (2)": "{best:.2f} ({best_1:.2f}) ({best_2:.2f})",
}
_RANKED = ("F1", "F2", "N2", "D2", "D3_star")


def cells(outcome: TrialResult) -> dict[str, str]:
    return {title: pattern.format(**asdict(outcome)) for title, pattern in _CELLS.items()}


def table_1(readings: Readings) -> str:
    lines = [
        [name, reading, *cells(outcomes[name]).values()] for name in REAL_SETS for reading, outcomes in readings.items()
    ]
    return markdown(["Data", "Reading", *_CELLS], lines)


def ranks(outcomes: Mapping[str, TrialResult]) -> dict[str, list[int]]:
    """For each dataset, its rank by each of Table 2's measures."""
    flat = {name: {f"sanchez2007.{key}": getattr(each, key) for key in _RANKED} for name, each in outcomes.items()}
    entries = [entry for key in _RANKED for entry in rank_datasets(f"sanchez2007.{key}", flat).entries]
    return {name: [entry.rank for entry in entries if entry.dataset == name] for name in outcomes}


def table_2(readings: Readings) -> str:
    ranked = {reading: ranks(outcomes) for reading, outcomes in readings.items()}
    lines = [[name, reading, *map(str, ranked[reading][name])] for name in REAL_SETS for reading in readings]
    return markdown(["Data", "Reading", *(key.replace("_star", "*") for key in _RANKED)], lines)


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = [header, *lines]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


_FILES = ", ".join(each.file for each in REAL_SETS.values())
_READINGS = """\
"70/30" is the mean of {trials} stratified splits: measures on the training part, accuracy on the rest,
and D3* counted on the training part but divided by all rows. "all rows" is what the service reports:
the whole set, with leave-one-out accuracy. The best k is chosen on the rows that score it: optimistic."""


def reproduce(
    data_dir: Path | None, out_dir: Path, echo: Callable[[str], object] = print, *, trials: int = experiment.TRIALS
) -> None:
    """Write the figures, their numbers and the tables to `out_dir`. The tables need the three real sets."""
    real = {} if data_dir is None else {name: load(data_dir, each) for name, each in REAL_SETS.items()}
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out_dir}: {error.strerror}. Give another --out.") from error

    curves = {}
    for name, family in FAMILIES.items():
        echo(f"{name}: {len(family.levels)} databases, {trials} trials each")
        curves[name] = experiment.curve(name, trials=trials)
        lines = [[f"{level:g}", *cells(outcome).values()] for level, outcome in curves[name].items()]
        echo(markdown([family.varies, *cells(curves[name][family.levels[0]])], lines) + "\n")
    _write_curves(out_dir / "sanchez-curves.csv", curves)
    for number, figure in enumerate(figures(curves), start=1):
        (out_dir / f"sanchez-fig{number}.svg").write_bytes(render(figure))

    if real:
        measured = readings(real, trials)
        tables = "\n\n".join(
            [
                "Table 1. Complexity and accuracy (%) on the real databases",
                table_1(measured),
                _READINGS.format(trials=trials),
                "Table 2. The databases ranked by each measure, 1 being the easiest",
                table_2(measured),
            ]
        )
        (out_dir / "sanchez-tables.md").write_text(tables + "\n", encoding="utf-8")
        echo(tables + "\n")
    else:
        echo(f"Tables 1 and 2 were left out: give --data a folder with {_FILES}.")
    echo(f"Wrote Figs. 1 to 6 and their numbers to {out_dir}")


def load(data_dir: Path, real: RealSet) -> Problem:
    """The paper's dataset from this folder or its `papers` folder, with the paper's class 1 first."""
    path = next((path for path in (data_dir / real.file, data_dir / "papers" / real.file) if path.is_file()), None)
    if path is None:
        raise InputError(f"{data_dir} has no {real.file}. Give --data a folder with {_FILES}.")
    problem = read_dataset(path.read_bytes(), ReadOptions(task="classification", protocol=2)).problem
    if problem.X.shape != real.shape or problem.n_classes != 2 or problem.nominal.any() or np.isnan(problem.X).any():
        raise InputError(
            f"{path} is not the paper's data, which has {real.shape[0]:,} complete rows "
            f"of {real.shape[1]} numeric features and two classes."
        )
    first_is_smaller = bool(np.bincount(problem.labels).argmin() == 0)
    return problem if first_is_smaller == real.smaller_class_first else replace(problem, y=1 - problem.y)


def readings(real: Mapping[str, Problem], trials: int = experiment.TRIALS) -> Readings:
    return {
        "paper": {name: REAL_SETS[name].published for name in real},
        "70/30": {
            name: experiment.mean([experiment.on_a_split(problem, seed) for seed in range(trials)])
            for name, problem in real.items()
        },
        "all rows": {name: experiment.on_all_rows(problem) for name, problem in real.items()},
    }


def figures(curves: Mapping[str, Curve]) -> list[Figure]:
    def against(title: str, family: str, **options: tuple[str, ...]) -> Figure:
        return measures_and_accuracy(title, FAMILIES[family].varies, curves[family], **options)

    overlaps = {f"means {level} apart": generate("overlap", level) for level in (0, 6, 12, 20)}
    densities = {f"σ₂ = {level:g}": generate("density", level) for level in FAMILIES["density"].levels}
    return [
        databases("Fig. 1. Four of the overlap databases, 100 points a class", overlaps),
        against("Fig. 2. Class overlap", "overlap"),
        against("Fig. 3. Dimensionality, 2,500 rows a class", "dimension"),
        against("Fig. 4. Dimensionality, 500 rows a class", "dimension-small", panels=("D3", "D3 by class")),
        databases("Fig. 5. The density databases, 100 points a class", densities),
        against("Fig. 6. Class density", "density"),
    ]


def _write_curves(path: Path, curves: Mapping[str, Curve]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["family", "level", *(field.name for field in fields(TrialResult))])
        for family, curve in curves.items():
            for level, outcome in curve.items():
                writer.writerow([family, level, *(f"{value:.6g}" for value in astuple(outcome))])


# Drawing Figs. 1 to 6.


PANELS = ("F1", "F2", "N2", "D2", "D3", "D3 by class")
_POINTS_A_CLASS = 100
_WIDE_RATIO = 200
"""A measure that grows by more than this gets a logarithmic axis."""


def databases(title: str, examples: Mapping[str, Problem]) -> Figure:
    """Figs. 1 and 5: the first points of each class, on common axes."""
    n_rows, n_columns = (1, len(examples)) if len(examples) <= 4 else (2, (len(examples) + 1) // 2)
    figure = new_figure(10, 0.7 + 2.9 * n_rows)
    grid = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False)
    for axes, letter, (name, problem) in zip(grid.flat, ascii_lowercase, examples.items(), strict=False):
        for label, colour in enumerate((BLUE, ORANGE)):
            x, y = problem.X[problem.labels == label][:_POINTS_A_CLASS].T
            style: Style = {"color": colour, "marker": MARKERS[2 * label], "zorder": 3 - label}
            axes.plot(x, y, linestyle="", markersize=3.5, alpha=0.8, label=f"class {label + 1}", **style)
        axes.set_title(f"({letter}) {name}")
    _finish(figure, title, [grid.flat[0]])
    return figure


def measures_and_accuracy(title: str, varies: str, curve: Curve, panels: tuple[str, ...] = PANELS) -> Figure:
    """Figs. 2, 3, 4 and 6: k-NN's accuracy on the left axis, and a measure on the right."""
    n_rows = (len(panels) + 1) // 2
    figure = new_figure(10, 1.0 + 2.7 * n_rows)
    for axes, letter, panel in zip(figure.subplots(n_rows, 2).flat, ascii_lowercase, panels, strict=False):
        right = axes.twinx()
        _draw_accuracy(axes, curve, by_class=panel == "D3 by class")
        _draw_measure(right, curve, panel.split()[0])
        axes.set(title=f"({letter}) {panel}", xlabel=varies, ylabel="accuracy (%)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    _finish(figure, title, figure.axes)
    return figure


def _series(curve: Curve, field: str) -> tuple[list[float], list[float]]:
    return list(curve), [getattr(outcome, field) for outcome in curve.values()]


def _draw_accuracy(axes: Axes, curve: Curve, by_class: bool) -> None:
    parts = [("_1", ", class 1", "o"), ("_2", ", class 2", "^")] if by_class else [("", "", "")]
    # The thin line is drawn last, so that both show where the best k is 1.
    for rule, name, colour, width in (("best", "best k-NN", ORANGE, 3.0), ("nn", "1-NN", BLUE, 1.3)):
        for suffix, words, marker in parts:
            style: Style = {"color": colour, "linewidth": width, "marker": marker, "markersize": 2.5 + width}
            axes.plot(*_series(curve, rule + suffix), label=name + words, **style)


def _draw_measure(axes: Axes, curve: Curve, key: str) -> None:
    lines = [("D3_1", "D3, class 1", "o"), ("D3_2", "D3, class 2", "^")]
    for field, name, marker in lines if key == "D3" else [(key, "the measure (right axis)", "")]:
        x, y = _series(curve, field)
        axes.plot(x, y, "--", color=INK, linewidth=1.3, marker=marker, markerfacecolor="white", label=name)
    if key in ("F2", "D2") and min(y) > 0 and np.ptp(np.log(y)) > np.log(_WIDE_RATIO):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        # F1 near 0 is noise, which must not be stretched to look like a trend.
        axes.set_ylim(0, max(axes.get_ylim()[1], 0.1 if key == "F1" else 0.0))
    axes.set_ylabel("D3 (rows)" if key == "D3" else key)
    axes.grid(visible=False)
    axes.spines["right"].set_visible(True)


def _finish(figure: Figure, title: str, sources: list[Axes]) -> None:
    lines = {str(line.get_label()): line for axes in sources for line in axes.get_lines()}
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=5)
    figure.suptitle(title, x=0.01, horizontalalignment="left", fontsize=12)

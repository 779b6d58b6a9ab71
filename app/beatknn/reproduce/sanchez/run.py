"""The whole study of Sánchez, Mollineda and Sotoca (2007): Figs. 1 to 6, and Tables 1 and 2."""

import csv
from collections.abc import Callable, Mapping
from dataclasses import astuple, fields, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from beatknn.charts.canvas import render
from beatknn.charts.sanchez import databases, measures_and_accuracy
from beatknn.complexity.experiment import trial
from beatknn.complexity.experiment.synthetic import FAMILIES, generate
from beatknn.complexity.experiment.trial import Curve, TrialResult
from beatknn.errors import InputError
from beatknn.ingest import ReadOptions, read_dataset
from beatknn.problem import Problem
from beatknn.reproduce.sanchez.tables import REAL_SETS, Readings, RealSet, cells, markdown, table_1, table_2

__all__ = ["reproduce"]

_FILES = ", ".join(each.file for each in REAL_SETS.values())
_READINGS = """\
"70/30" is the mean of {trials} stratified splits: measures on the training part, accuracy on the rest,
and D3* counted on the training part but divided by all rows. "all rows" is what the service reports:
the whole set, with leave-one-out accuracy. The best k is chosen on the rows that score it: optimistic."""


def reproduce(
    data_dir: Path | None, out_dir: Path, echo: Callable[[str], object] = print, *, trials: int = trial.TRIALS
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
        curves[name] = trial.curve(name, trials=trials)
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
    problem = read_dataset(path.read_bytes(), ReadOptions(task="classification")).problem
    if problem.X.shape != real.shape or problem.n_classes != 2 or problem.nominal.any() or np.isnan(problem.X).any():
        raise InputError(
            f"{path} is not the paper's data, which has {real.shape[0]:,} complete rows "
            f"of {real.shape[1]} numeric features and two classes."
        )
    first_is_smaller = bool(np.bincount(problem.labels).argmin() == 0)
    return problem if first_is_smaller == real.smaller_class_first else replace(problem, y=1 - problem.y)


def readings(real: Mapping[str, Problem], trials: int = trial.TRIALS) -> Readings:
    return {
        "paper": {name: REAL_SETS[name].published for name in real},
        "70/30": {
            name: trial.mean([trial.on_a_split(problem, seed) for seed in range(trials)])
            for name, problem in real.items()
        },
        "all rows": {name: trial.on_all_rows(problem) for name, problem in real.items()},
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

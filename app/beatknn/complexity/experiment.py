"""The synthetic databases of Sánchez et al. (2007, sections 3.1 to 3.3): two Gaussian classes each."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from beatknn.complexity.data import Options, class_members
from beatknn.complexity.run import ComplexityResult, ComplexityRun
from beatknn.complexity.sanchez import PAPER_KS, running_votes
from beatknn.errors import InputError, TooLargeError
from beatknn.knn.order import first_seen, random_stream, row_rank
from beatknn.knn.search import nearest
from beatknn.problem import Floats, Problem
from beatknn.staged import run_here

CLASSES = ("1", "2")
MAX_CELLS = 50_000_000
_DECIMALS = 4

Gaussians = tuple[Floats, Floats]
"""Means and standard deviations, each (class, feature)."""


def _overlap(distance: float) -> Gaussians:
    # The paper's covariance matrix (6, 20; 20, 36) is not positive definite, so its diagonal stands in.
    means = np.array([[50 - distance / 2, 50], [50 + distance / 2, 50]])
    return means, np.sqrt([[6.0, 36.0], [6.0, 36.0]])


def _dimension(dimensions: float) -> Gaussians:
    shape = (2, int(dimensions))
    return np.zeros(shape), np.ones(shape) * [[1.0], [2.0]]


def _density(deviation: float) -> Gaussians:
    return np.zeros((2, 2)), np.array([[1.0, 1.0], [deviation, deviation]])


@dataclass(frozen=True)
class Family:
    varies: str
    levels: tuple[float, ...]
    """The values that the paper tries."""
    rows_per_class: int
    gaussians: Callable[[float], Gaussians]
    least: float = 0.0
    most: float = 1000.0
    whole: bool = False


_DIMENSIONS = tuple(range(2, 21))

FAMILIES = {
    "overlap": Family("distance between the means", tuple(range(0, 21, 2)), 2000, _overlap),
    "dimension": Family("dimensions", _DIMENSIONS, 2500, _dimension, least=1, whole=True),
    "dimension-small": Family("dimensions", _DIMENSIONS, 500, _dimension, least=1, whole=True),
    "density": Family("standard deviation of class 2", (1.5, 2, 3, 4, 6, 10), 2500, _density),
}


def generate(family: str, level: float, *, seed: int = 0, rows_per_class: int | None = None) -> Problem:
    """One database, class 1 first. Each family, level and seed has a random stream of its own."""
    if family not in FAMILIES:
        raise InputError(f"There is no family {family!r}. Choose one of {', '.join(FAMILIES)}.")
    chosen = FAMILIES[family]
    if not chosen.least <= level <= chosen.most or (chosen.whole and level % 1):
        number = "a whole number" if chosen.whole else "a number"
        raise InputError(
            f"The {chosen.varies} must be {number} from {chosen.least:g} to {chosen.most:g}, not {level:g}."
        )
    size = chosen.rows_per_class if rows_per_class is None else rows_per_class
    if size < 1:
        raise InputError("The rows of a class must be at least 1.")
    means, deviations = chosen.gaussians(level)
    if size * means.size > MAX_CELLS:
        raise TooLargeError(f"That is more than {MAX_CELLS:,} cells. Ask for fewer rows or dimensions.")
    random = random_stream(seed, zlib.crc32(dataset_name(family, level).encode()))
    labels = np.repeat([0, 1], size)
    X = means[labels] + deviations[labels] * random.standard_normal((len(labels), means.shape[1]))
    return Problem(X.round(_DECIMALS), np.zeros(X.shape[1], bool), labels.astype(np.float64), n_classes=2)


def dataset_name(family: str, level: float) -> str:
    return f"{family}-{level:g}"


def feature_names(problem: Problem) -> list[str]:
    return [f"x{feature + 1}" for feature in range(problem.n_features)]


def as_csv(problem: Problem) -> bytes:
    """A generated database as a file that reads back to the same numbers."""
    line = f"%.{_DECIMALS}f," * problem.n_features + "%s\n"
    rows = (line % (*row.tolist(), CLASSES[label]) for row, label in zip(problem.X, problem.labels, strict=True))
    return (",".join([*feature_names(problem), "class\n"]) + "".join(rows)).encode()


def catalogue(seed: int = 0) -> Iterator[tuple[str, str, bytes]]:
    """Every database of the paper as (suite, dataset, CSV), made as it is asked for."""
    for name, family in FAMILIES.items():
        for level in family.levels:
            yield f"sanchez-{name}", dataset_name(name, level), as_csv(generate(name, level, seed=seed))


TRIALS = 5
TRAINING_SHARE = 0.7


@dataclass(frozen=True)
class TrialResult:
    """A column of the paper's Table 1, for two classes. Accuracies are percentages, as there."""

    F1: float
    F2: float
    N2: float
    D2: float
    D3_1: float
    D3_2: float
    D3_star: float
    nn: float
    nn_1: float
    nn_2: float
    best: float
    best_1: float
    best_2: float


Curve = dict[float, TrialResult]
"""The mean outcome at each level of a family."""


def on_all_rows(problem: Problem, seed: int = 0) -> TrialResult:
    """The measures of the whole set, with leave-one-out accuracies."""
    summary = _measured(problem, seed).summary
    measures, accuracy = summary["sanchez2007"], summary["accuracy"]
    rules = [(accuracy[rule]["overall"], *accuracy[rule]["by_class"].values()) for rule in ("nn", "best_k")]
    figures = [*(measures[key] for key in ("F1", "F2", "N2", "D2")), *measures["D3"].values(), measures["D3_star"]]
    return TrialResult(*figures, *(100 * share for shares in rules for share in shares))


def on_a_split(problem: Problem, seed: int) -> TrialResult:
    """One trial, on complete numeric data.

    As the paper seems to: the best k is the best on the test part, and D3* is counted on the training
    part but divided by all rows.
    """
    ranked = problem.take(np.argsort(row_rank(problem, seed)))
    in_training = np.zeros(problem.n_rows, bool)
    for members in class_members(first_seen(ranked.labels)):
        in_training[members[: round(TRAINING_SHARE * len(members))]] = True
    train, test = ranked.take(in_training), ranked.take(~in_training)

    votes = running_votes(train.labels[nearest(train.X, test.X, PAPER_KS[-1]).indices])
    right = 100.0 * (votes[:, np.array(PAPER_KS) - 1] == test.labels[:, None])
    scores = np.array([right.mean(axis=0), *(right[test.labels == label].mean(axis=0) for label in (0, 1))])
    trained = on_all_rows(train, seed)
    measures = [*astuple(trained)[:6], 100 * (trained.D3_1 + trained.D3_2) / problem.n_rows]
    return TrialResult(*measures, *scores[:, 0].tolist(), *scores[:, scores[0].argmax()].tolist())


def mean(outcomes: Sequence[TrialResult]) -> TrialResult:
    return TrialResult(*np.mean([astuple(outcome) for outcome in outcomes], axis=0).tolist())


def curve(family: str, levels: Sequence[float] | None = None, trials: int = TRIALS) -> Curve:
    """Each trial draws a new database, with the trial's number as its seed."""
    return {
        level: mean([on_a_split(generate(family, level, seed=seed), seed) for seed in range(trials)])
        for level in levels or FAMILIES[family].levels
    }


def _measured(problem: Problem, seed: int) -> ComplexityResult:
    names = [str(feature) for feature in range(problem.n_features)]
    return run_here(ComplexityRun(problem, None, names, seed=seed, options=Options(lorena=False)))

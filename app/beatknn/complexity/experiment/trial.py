"""The experiment of Sánchez et al.: measure a training part, and test k-NN on the rest."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from beatknn.complexity.engine.data import class_members
from beatknn.complexity.engine.options import Options
from beatknn.complexity.engine.run import ComplexityResult, ComplexityRun
from beatknn.complexity.experiment.synthetic import FAMILIES, generate
from beatknn.complexity.rows.neighbours import PAPER_KS, running_votes
from beatknn.knn.order import first_seen, row_rank
from beatknn.knn.search import nearest
from beatknn.problem import Problem
from beatknn.staged import run_here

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

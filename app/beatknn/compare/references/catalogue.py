"""The reference methods: their names, what is tuned, and what they cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import log2

from beatknn.compare.references import models
from beatknn.problem import Floats, Task


@dataclass(frozen=True)
class Size:
    n: int
    """Training rows."""
    m: int
    """Test rows."""
    d: int
    """Columns of the design."""
    c: int
    """Classes; 0 for regression."""
    confidences: bool = False
    """Whether the metric needs them, which costs an SVM more fits."""


@dataclass(frozen=True, eq=False)
class Reference:
    description: str
    model: Callable[..., Floats] = field(repr=False)
    seconds: Callable[[Size], float] = field(repr=False)
    """Core-seconds of one fit and its predictions, erring high."""
    candidates: tuple[dict[str, float], ...] = ({},)
    """Options of `model` to choose from within the training fold; a tie goes to the earlier."""

    @property
    def tuned(self) -> bool:
        return len(self.candidates) > 1


def _tree_seconds(s: Size) -> float:
    return 2e-3 + s.n * log2(s.n + 1) * (2e-7 + 4e-8 * s.d) * (1 + s.c / 100)


def _forest_seconds(s: Size) -> float:
    features_tried = s.d**0.5 / s.d if s.c else 1.0
    return 0.2 + 100 * s.n * (log2(s.n + 1) * (2e-7 + 2.5e-8 * s.d * features_tried)) * (1 + s.c / 100)


def _boosting_seconds(s: Size) -> float:
    leaves = min(31, s.n / 20 + 1)
    return 0.05 + 100 * (s.c if s.c > 2 else 1) * (leaves * (5e-5 + 4e-6 * s.d) + s.n * (1e-7 + 6e-9 * s.d))


def _svm_seconds(s: Size) -> float:
    once = 2e-3 + s.n * (s.n + s.m) * (3.5e-8 + 8e-10 * s.d) * (1 if s.c else 3) + 1e-5 * s.c**2
    return models.CALIBRATION_FOLDS * (once + 2e-3 * s.c) if s.confidences else once


def _mlp_seconds(s: Size) -> float:
    return 200 * (5e-4 + s.n * (3e-6 + 4e-8 * (s.d + s.c)))


def _linear_seconds(s: Size) -> float:
    if not s.c:
        return 2e-3 + 1e-9 * s.n * s.d * (20 + min(s.n, s.d) / 5)
    outputs = s.c if s.c > 2 else 1
    return 0.01 + 150 * s.n * (1e-9 * s.d + outputs * (3e-8 + 2e-10 * s.d))


_DEFAULTS = "scikit-learn's defaults"
_TUNED = "tuned by 3-fold cross-validation within each training fold"

_BOTH_TASKS = {
    "1-NN": Reference(
        "The nearest row by Euclidean distance on standardised features; nothing is tuned.",
        models.nearest_neighbour,
        lambda s: 2e-3 + s.n * s.m * (5e-9 + 1.5e-10 * s.d),
    ),
    "Decision tree": Reference(
        f"CART, with the smallest leaf (1 to 30 rows) {_TUNED}.",
        models.decision_tree,
        _tree_seconds,
        tuple({"leaf": leaf} for leaf in (1, 3, 10, 30)),
    ),
    "Linear model": Reference(
        f"Logistic or ridge regression, with the L2 penalty (0.01 to 100) {_TUNED}.",
        models.linear_model,
        _linear_seconds,
        tuple({"penalty": penalty} for penalty in (1, 10, 0.1, 100, 0.01)),
    ),
    "SVM": Reference(
        f"A support vector machine with a Gaussian kernel, with C (1 to 100) and the width {_TUNED}.",
        models.svm,
        _svm_seconds,
        tuple({"C": C, "gamma": gamma} for C in (1, 10, 100) for gamma in (1, 0.2, 4)),
    ),
    "Random forest": Reference(f"100 trees, with {_DEFAULTS}.", models.random_forest, _forest_seconds),
    "Gradient boosting": Reference(
        f"100 rounds of histogram boosting, with {_DEFAULTS} and no early stopping.",
        models.gradient_boosting,
        _boosting_seconds,
    ),
    "MLP": Reference(f"One hidden layer of 100 units, with {_DEFAULTS}.", models.mlp, _mlp_seconds),
}

# The keys are the names on the leaderboard. A method has one name in both tasks.
REFERENCES: dict[Task, dict[str, Reference]] = {
    "classification": {
        "Majority class": Reference("Always the training fold's most frequent class.", models.constant, lambda s: 0.0),
        "Naive Bayes": Reference(
            f"Gaussian for numbers and categorical for nominal features, with {_DEFAULTS}.",
            models.naive_bayes,
            lambda s: 5e-3 + 2e-8 * (s.d + s.c) * s.n + 2e-8 * s.m * s.d * s.c,
        ),
        "LDA": Reference(
            f"Linear discriminant analysis, with {_DEFAULTS}.",
            models.lda,
            lambda s: 5e-3 + s.n * s.d * (6e-8 + 1e-9 * min(s.n, s.d)) + 5e-9 * s.n * s.c,
        ),
        **_BOTH_TASKS,
    },
    "regression": {
        "Average target": Reference(
            "Always the training fold's mean, or its median under MAE.", models.constant, lambda s: 0.0
        ),
        **_BOTH_TASKS,
    },
}

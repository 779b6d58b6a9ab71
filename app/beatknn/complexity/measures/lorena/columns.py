"""Lorena's measures that read each column or class once: F1, T2 to T4, C1 and C2."""

from dataclasses import dataclass

import numpy as np

from beatknn.complexity.engine.data import PreparedData
from beatknn.complexity.engine.options import unit_range
from beatknn.complexity.measures.scatter import class_means
from beatknn.complexity.measures.undefined import UndefinedError
from beatknn.problem import Floats, Ints

ALL_CONSTANT = "Every feature is constant."


@dataclass(frozen=True, eq=False)
class Columns:
    """Some or all rows, with nominal features as 0/1 columns."""

    values: Floats
    labels: Ints
    """From 0, with no gaps."""
    n_all_rows: int
    components: int
    """How many principal components of the unscaled columns hold 95% of their variance."""

    @classmethod
    def of(cls, data: PreparedData, rows: Ints) -> "Columns":
        values, _ = data.as_numbers(rows)
        labels = np.unique(data.labels[rows], return_inverse=True)[1]
        return cls(values, labels, data.n_rows, _components(values))


def _components(values: Floats) -> int:
    centred = values - values.min(axis=0)
    if not centred.any():
        return 0
    centred /= centred.max()
    centred -= centred.mean(axis=0)
    tall = centred if len(centred) >= centred.shape[1] else centred.T
    held = np.cumsum(np.linalg.eigvalsh(tall.T @ tall)[::-1])
    return int(np.argmax(held >= (0.95 - 1e-12) * held[-1])) + 1


def best_fisher_ratio(columns: Columns) -> float:
    """F1 = 1 / (1 + max r), where r is a column's scatter between the classes over that within them."""
    values = unit_range(columns.values)
    means = class_means(values, columns.labels)
    between = np.bincount(columns.labels) @ (means - values.mean(axis=0)) ** 2
    values -= means[columns.labels]
    within = np.einsum("ij,ij->j", values, values)
    varies = within + between > 0
    if not varies.any():
        raise UndefinedError(ALL_CONSTANT)
    return float(np.min(within[varies] / (within + between)[varies]))


def columns_per_row(columns: Columns) -> float:
    """T2."""
    return int(columns.values.shape[1]) / columns.n_all_rows


def components_per_row(columns: Columns) -> float:
    """T3."""
    return columns.components / columns.n_all_rows


def components_per_column(columns: Columns) -> float:
    """T4."""
    return columns.components / int(columns.values.shape[1])


def class_entropy(data: PreparedData) -> float:
    """C1 = −Σ p log p / log C."""
    shares = data.class_sizes / data.n_rows
    return min(float(-(shares @ np.log(shares)) / np.log(len(shares))), 1.0)


def class_imbalance(data: PreparedData) -> float:
    """C2 = 1 − 1/IR, where IR = (C − 1)/C · Σ nᵢ/(n − nᵢ)."""
    sizes = data.class_sizes
    imbalance = (len(sizes) - 1) / len(sizes) * np.sum(sizes / (data.n_rows - sizes))
    return max(float(1 - 1 / imbalance), 0.0)

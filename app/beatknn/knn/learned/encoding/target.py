"""The target as the learner sees it: only the classes that occur, or numbers with mean 0 and variance 1."""

from dataclasses import dataclass

import numpy as np

from beatknn.knn.learned.encoding.coding import power_of_two
from beatknn.problem import Floats, Ints, Problem


@dataclass(frozen=True, eq=False)
class TargetCoding:
    n_classes: int
    """Of the whole problem, with those that the training rows lack."""
    classes: Ints
    """The codes that occur, in the order of their first rows, so that their names play no part."""
    absent_chance: float
    """The probability of each class that does not occur. Together they count as half a row."""
    unit: float
    mean: float
    deviation: float

    @classmethod
    def fit(cls, ranked: Problem) -> "TargetCoding":
        if ranked.n_classes:
            codes, first = np.unique(ranked.labels, return_index=True)
            absent_chance = 0.5 / (ranked.n_rows + 1) / max(ranked.n_classes - len(codes), 1)
            return cls(ranked.n_classes, codes[np.argsort(first)], absent_chance, 1.0, 0.0, 1.0)
        unit = float(power_of_two(np.abs(ranked.y).max()))
        y = ranked.y / unit
        mean, deviation = (float(y.mean()), float(y.std())) if np.ptp(y) else (float(y[0]), 0.0)
        return cls(0, np.zeros(0, np.int64), 0.0, unit, mean, deviation)

    def encode(self, y: Floats) -> Floats:
        if not self.n_classes:
            return (y / self.unit - self.mean) / (self.deviation or 1.0)
        positions = np.zeros(self.n_classes)
        positions[self.classes] = np.arange(len(self.classes))
        return positions[y.astype(np.int64)]

    def decode(self, predictions: Floats) -> Floats:
        """(rows, all classes) probabilities, or (rows, 1) numbers in the target's own unit."""
        if not self.n_classes:
            largest = np.finfo(np.float64).max / max(self.unit, 1.0)
            return np.asarray((self.mean + self.deviation * predictions).clip(-largest, largest) * self.unit)
        chances = np.full((len(predictions), self.n_classes), self.absent_chance)
        chances[:, self.classes] = predictions * (1 - self.absent_chance * (self.n_classes - len(self.classes)))
        return chances

    def decode_differences(self, differences: Floats) -> Floats:
        """As `decode`, for amounts that are added to a prediction."""
        if not self.n_classes:
            return differences * self.deviation * self.unit
        spread = np.zeros((len(differences), self.n_classes))
        spread[:, self.classes] = differences
        return spread

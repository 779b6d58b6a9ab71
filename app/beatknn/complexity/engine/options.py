"""What a caller may choose about the measures."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from beatknn.errors import InputError
from beatknn.problem import Floats

MAX_K = 100
MIN_SAMPLE, MAX_SAMPLE = 100, 30_000


def unit_range(values: Floats) -> Floats:
    """Each column from 0 to 1; a constant one is 0."""
    low = values.min(axis=0)
    span = values.max(axis=0) - low
    scaled: Floats = values - low
    scaled /= np.where(span > 0, span, 1.0)
    return scaled


def standardised(values: Floats) -> Floats:
    """Each column with mean 0 and variance 1; a constant one is 0."""
    scaled = unit_range(values)  # First, so that no square overflows.
    scaled -= scaled.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(scaled))
    scaled /= np.where(spread > 0, spread, 1.0)
    return scaled


SCALINGS: dict[str, Callable[[Floats], Floats]] = {
    "none": np.asarray,
    "minmax": unit_range,
    "zscore": standardised,
}


@dataclass(frozen=True)
class Options:
    """The defaults are the reading of Sánchez et al. that reproduces their Table 1."""

    k: int = 5
    """Neighbours in D2, D3 and each row's hardness, not counting the row itself."""
    scaling: str = "none"
    """Of the numeric features, for Sánchez's measures. Lorena's have scalings of their own."""
    squared: bool = True
    """Whether F1 and N2 sum squared Euclidean distances or plain ones."""
    sample: int = 10_000
    """The most rows that Lorena's measures over all pairs of rows are computed on."""
    lorena: bool = True
    """False leaves Lorena's measures out."""

    def __post_init__(self) -> None:
        for name, least, most in (("k", 1, MAX_K), ("sample", MIN_SAMPLE, MAX_SAMPLE)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
        if self.scaling not in SCALINGS:
            raise InputError(f"scaling must be one of {', '.join(SCALINGS)}, not {self.scaling!r}.")

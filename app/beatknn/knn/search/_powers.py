"""Minkowski powers and roots on vectors. A power with a formula of its own is one line of `FORMULAS`."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from beatknn.knn.simd.vectors import I32, I64, Value, when

MIN_P, MAX_P = 0.1, 32.0


def _any_power(x: Value, p: Value) -> Value:
    """2^(p·log2 x) by series, within 5e-5 in float32 and 1e-12 in float64. Underflow gives 0."""
    fraction_bits, bias, log_terms = (23, 127, 3) if x.width == 32 else (52, 1023, 10)
    exponent = (x.reinterpret() - x.like(math.sqrt(0.5)).reinterpret()) >> fraction_bits
    mantissa = (x.reinterpret() - (exponent << fraction_bits)).reinterpret()
    s = (mantissa - 1) / (mantissa + 1)
    series = (s * s).polynomial([2 / math.log(2) / (2 * i + 1) for i in range(log_terms)])
    y = (series.times_plus(s, exponent.to(I32)) * p).min(bias + 1)
    result = ((x >= 2.0 ** (1 - bias)) & (y > 2 - bias)).choose(y.exp2(), 0)
    return (x < math.inf).choose(result, x)


def _add_sqrt(total: Value, x: Value) -> Value:
    """In float32 a lower bound will do: one Newton step from a guess is at most 0.2% too low."""
    if x.width == 64:
        return total + x.sqrt()
    bits = x.reinterpret()
    inverse = (bits.like(0x5F375A86) - (bits >> 1)).reinterpret()
    guess = x * inverse
    return guess.times_plus((guess * inverse).times_plus(-0.5, 1.5), total)


def _cube_root(x: Value) -> Value:
    """Newton's steps for x^(-1/3) need no division. The guess divides the exponent by 3."""
    third = ((x.reinterpret() >> 48).to(I32) * 21845).to(I64) << 32
    inverse = (third.like(0x553EF0FF289DD796) - third).reinterpret()
    for _ in range(3):
        error = (x * inverse).times_plus(inverse * inverse, -1)
        inverse = (inverse * error).times_plus(error.times_plus(2 / 9, -1 / 3), inverse)
    return (x < math.inf).choose(x * inverse * inverse, x)


def _squared(x: Value) -> Value:
    return x * x


class Formula(NamedTuple):
    add: Callable[[Value, Value, Value], Value]
    """(total, difference, p) -> the total with |difference|^p taken in."""
    root: Callable[[Value, Value], Value]
    cost: float
    """The time of a scan, relative to p = 2."""


FORMULAS = {
    2.0: Formula(lambda total, x, p: x.times_plus(x, total), lambda total, p: total.sqrt(), 1),
    1.0: Formula(lambda total, x, p: total + abs(x), lambda total, p: total, 1.5),
    math.inf: Formula(lambda total, x, p: total.max(abs(x)), lambda total, p: total, 1.5),
    0.5: Formula(lambda total, x, p: _add_sqrt(total, abs(x)), lambda total, p: _squared(total), 4),
    1.5: Formula(
        lambda total, x, p: abs(x).times_plus(_add_sqrt(x.like(-0.0), abs(x)), total),
        lambda total, p: _squared(_cube_root(total)),
        4,
    ),
    3.0: Formula(lambda total, x, p: (x * x).times_plus(abs(x), total), lambda total, p: _cube_root(total), 2),
}
ANY_OTHER = Formula(
    lambda total, x, p: total + _any_power(abs(x), p), lambda total, p: _any_power(total, p.like(1) / p), 25
)


class Power(NamedTuple):
    """p, and the position of its formula, which kernels switch on."""

    p: float
    formula: int

    @classmethod
    def of(cls, p: float) -> "Power":
        return cls(float(p), list(FORMULAS).index(p) if p in FORMULAS else len(FORMULAS))

    @property
    def exponent(self) -> float:
        """A total is the distance to this power."""
        return 1.0 if self.p == math.inf else self.p


def switch(formula: Value) -> Iterator[Formula]:
    """Emits the loop's body once for each formula, so that no inner loop has to branch."""
    for position, case in enumerate([*FORMULAS.values(), ANY_OTHER]):
        with when(formula.equals(position)):
            yield case

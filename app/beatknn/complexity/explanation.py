"""The measures in words: a dataset's place among others, why it is easy or hard for k-NN, and a terminal's text."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from beatknn.complexity.findings import quoted_names
from beatknn.complexity.registry import MEASURES, Measure
from beatknn.errors import InputError
from beatknn.metrics import Metric
from beatknn.words import counted, percent

Flat = Mapping[str, float]
"""Figures by "family.key", as `flatten` gives them."""


@dataclass(frozen=True)
class Placement:
    """Where one measure of a dataset stands among those of other datasets."""

    value: float | None
    """None if only its logarithm fits a float."""
    harder_than: int
    easier_than: int
    among: int
    """The other datasets that it can be compared with."""
    text: str


@dataclass(frozen=True)
class Ranked:
    """One dataset's place in a ranking."""

    rank: int
    """1 is the easiest. Equal values share a rank."""
    dataset: str
    value: float | None


@dataclass(frozen=True)
class DatasetRanking:
    """Datasets in order of one measure, with a warning if their values are not comparable."""

    entries: list[Ranked]
    warning: str | None


def flatten(summary: Mapping[str, Any]) -> dict[str, float]:
    """A summary's single numbers under names such as "lorena2019.N3", without the nulls. A flat dict stays as it is."""
    flat = dict(summary)
    for group in ("sanchez2007", "lorena2019", "log10", "data"):
        flat |= {f"{group}.{key}": value for key, value in summary.get(group, {}).items()}
    return {name: value for name, value in flat.items() if isinstance(value, int | float)}


def place(flat: Flat, others: Iterable[Flat], family: str | None = None) -> dict[str, Placement]:
    """For each measure of a dataset, or each of one family, how many of the others are easier and harder.

    Volumes are compared only between datasets with as many features.
    """
    placements, peers = {}, list(others)
    as_wide = [other for other in peers if _dimension(other) == _dimension(flat)]
    for measure in MEASURES.values():
        own = _hardness(measure, flat)
        if own is None or family not in (None, measure.family):
            continue
        alike = peers if measure.comparable else as_wide
        theirs = [value for other in alike if (value := _hardness(measure, other)) is not None]
        harder, easier = sum(own > value for value in theirs), sum(own < value for value in theirs)
        text = _in_words(harder, easier, len(theirs), "" if measure.comparable else " of the same dimension")
        placements[measure.name] = Placement(flat.get(measure.name), harder, easier, len(theirs), text)
    return placements


def rank_datasets(name: str, datasets: Mapping[str, Flat]) -> DatasetRanking:
    """The datasets that have this measure, easiest first, as in Table 2 of Sánchez et al."""
    measure = MEASURES.get(name)
    if measure is None or measure.by_class:
        known = ", ".join(each.name for each in MEASURES.values() if not each.by_class)
        raise InputError(f"Datasets cannot be ranked by {name!r}. Choose one of {known}.")
    hardness = {key: value for key, flat in datasets.items() if (value := _hardness(measure, flat)) is not None}
    entries: list[Ranked] = []
    for position, dataset in enumerate(sorted(hardness, key=lambda key: (hardness[key], key)), start=1):
        tied = entries and hardness[entries[-1].dataset] == hardness[dataset]
        entries.append(Ranked(entries[-1].rank if tied else position, dataset, datasets[dataset].get(name)))
    warning = None
    if not measure.comparable and len({_dimension(datasets[dataset]) for dataset in hardness}) > 1:
        warning = (
            f"{measure.key} is a product over the features, and these datasets differ in how many they have: "
            "this order says more about their dimension than about their difficulty."
        )
    return DatasetRanking(entries, warning)


def _hardness(measure: Measure, flat: Flat) -> float | None:
    """A number that grows with the difficulty."""
    value = flat.get(measure.name)
    if measure.logarithmic:
        value = flat.get(f"log10.{measure.key}") if value is None else math.log10(value) if value else -math.inf
    if value is None:
        return None
    return value if measure.harder == "higher" else -value


def _dimension(flat: Flat) -> tuple[float | None, float | None]:
    return flat.get("data.features"), flat.get("data.numeric_features")


def _in_words(harder: int, easier: int, among: int, which: str) -> str:
    if not among:
        return f"no other dataset{which} to compare with"
    others = f"the {counted(among, 'other dataset')}{which}" if among > 1 else f"the other dataset{which}"
    if not harder and not easier:
        return f"the same as {others}"
    word, count = ("harder", harder) if harder >= easier else ("easier", easier)
    return f"{word} than {others}" if count == among else f"{word} than {count:,} of {others}"


Summary = Mapping[str, Any]

_NEARER = ((0.5, "much nearer"), (0.8, "nearer"), (1.0, "only a little nearer"), (inf, "no nearer"))
_APART = ((0.45, "close together"), (1.0, "somewhat apart"), (inf, "far apart"))
_VOLUMES = {"F2": "The classes' ranges overlap in a volume", "D2": "A neighbourhood fills a volume"}
_MOST_FINDINGS = 3
_FINDINGS = ("scale", "imbalance", "irrelevant_features", "dimensionality", "mislabelled", "outliers")
_LEAVING_OUT = {
    "row": "leaving each row out",
    "group": "leaving out each row with its group or copies",
    "time": "predicting each row from earlier blocks of time",
}


@dataclass(frozen=True)
class TunedScore:
    """Tuned k-NN's score, beside that of always guessing the same."""

    metric: Metric
    score: float
    guessing: float


def explain(summary: Summary, others: Sequence[Mapping[str, Any]] = (), tuned: TunedScore | None = None) -> list[str]:
    """Sentences on why a dataset is easy or hard for k-NN.

    `others` are other datasets' summaries to compare with, whole or flattened. With `tuned`, that score says how hard
    the dataset is, since the measures see only the raw features. The sentences quote the user's own class and feature
    names, so escape them before showing them.
    """
    placed = place(flatten(summary), map(flatten, others), "sanchez2007")
    sentences = list(_tuned(tuned)) if tuned else []
    is_judged = bool(sentences)
    sentences += _classes(summary, placed, is_judged) if summary["data"]["classes"] else _regression(summary, is_judged)
    for name, subject in _VOLUMES.items():
        volume = placed.get(f"sanchez2007.{name}")
        if volume and volume.among and volume.value is not None:
            sentences.append(f"{subject} of {volume.value:.3g} ({name}: {volume.text}).")
    findings = [summary["findings"][name] for name in _FINDINGS]
    return sentences + [finding["text"] for finding in findings if finding and finding["flag"]][:_MOST_FINDINGS]


def _cited(placed: Mapping[str, Placement], name: str, shown: str) -> str:
    placement = placed[name]
    return f"({shown} = {placement.value:.3g}{f', {placement.text}' if placement.among else ''})"


def _how_hard(error_left: float) -> str:
    """From k-NN's error over a constant guess's, so that imbalance is not read as ease."""
    return "easy" if error_left < 0.2 else "moderately hard" if error_left < 0.6 else "hard"


def _verdict(scores: Summary) -> str:
    return _how_hard((1 - scores["best_k"]["overall"]) / (1 - scores.get("majority", 0.0)))


def _tuned(tuned: TunedScore) -> Iterator[str]:
    metric = tuned.metric
    if metric.error(tuned.guessing) > 0:
        # An error in the target's unit is squared, to stand on the scale of R².
        left = min(metric.error(tuned.score) / metric.error(tuned.guessing), 1) ** (2 if metric.unit == "target" else 1)
        yield (
            f"This dataset is {_how_hard(left)} for k-NN: tuned k-NN's {metric.label} is {metric.format(tuned.score)}, "
            f"against {metric.format(tuned.guessing)} for a constant guess."
        )


def _opening(summary: Summary, scores: Summary, is_judged: bool) -> str:
    features = "raw" if summary["options"]["scaling"] == "none" else "scaled"
    leaving_out = _LEAVING_OUT[summary["options"].get("left_out", "row")]
    if is_judged:
        return f"The measures describe the {features} features, with nothing learned. There, {leaving_out},"
    return f"On its {features} features this dataset is {_verdict(scores)} for k-NN: {leaving_out},"


def _units(summary: Summary, is_judged: bool) -> Iterator[str]:
    if summary["row_scaling"] == summary["options"]["scaling"]:
        return
    scores = summary["standardised"]
    best = scores["best_k"]
    result = f"gets {percent(best['overall'])} right" if "majority" in scores else _explains(best)
    verdict = "," if is_judged else f" it is {_verdict(scores)}, and"
    yield (
        f"Part of the difficulty comes from the features' units: once they are standardised{verdict} "
        f"{best['k']}-NN {result}."
    )


def _explains(best: Summary) -> str:
    return f"explains {percent(best['overall']) if best['overall'] > 0 else 'none'} of the target's variance"


def _classes(summary: Summary, placed: Mapping[str, Placement], is_judged: bool) -> Iterator[str]:
    measures, accuracy, k = summary["sanchez2007"], summary["accuracy"], summary["options"]["k"]
    best, majority = accuracy["best_k"], accuracy["majority"]
    scores = f"1-NN gets {percent(accuracy['nn']['overall'])} right"
    if best["k"] > 1:
        scores += f" and {best['k']}-NN, the best tried, {percent(best['overall'])}"
    opening = _opening(summary, accuracy, is_judged)
    yield (f"{opening} {scores}, against {percent(majority)} for always naming the largest class.")
    outvoted = "the nearest neighbour is" if k == 1 else f"most of the {k} nearest neighbours are"
    yield (
        f"For {percent(measures['D3_star'] / 100)} of the rows, {outvoted} "
        f"of another class {_cited(placed, 'sanchez2007.D3_star', 'D3*')}."
    )
    worst, right = min(best["by_class"].items(), key=lambda item: item[1])
    if right < best["overall"] - 0.1:
        yield f"Class {quoted_names([worst])} suffers most: {best['k']}-NN gets {percent(right)} of it right."
    plain = 0.5 if summary["options"]["squared"] else 1.0
    if measures["N2"] is not None and (spread := summary["distributions"]["N2"]):
        # The median, since a few distant rows can decide N2's sums.
        typical = spread["quantiles"]["median"] ** plain
        nearer = next(words for limit, words in _NEARER if typical < limit)
        yield (f"A typical row is {nearer} to its own class than to another {_cited(placed, 'sanchez2007.N2', 'N2')}.")
    if measures["F1"] is not None:
        apart = next(words for limit, words in _APART if measures["F1"] ** plain < limit)
        yield f"For their spread, the classes' means are {apart} {_cited(placed, 'sanchez2007.F1', 'F1')}."
    yield from _units(summary, is_judged)
    yield from _boundary(summary)


def _boundary(summary: Summary) -> Iterator[str]:
    """Whether the classes part linearly. L2 is a training error, so this needs two classes and many rows."""
    linear, local, columns_a_row = (summary["lorena2019"][key] for key in ("L2", "N3", "T2"))
    if summary["data"]["classes"] != 2 or linear is None or local is None or columns_a_row > 0.1:
        return
    rates = f"a linear SVM gets {percent(linear)} of its training rows wrong (L2), 1-NN {percent(local)} (N3)"
    if linear < 0.8 * local - 0.01 and linear >= 0.8 * (1 - summary["accuracy"]["majority"]):
        yield f"Neither a straight boundary nor 1-NN does much better than always naming the largest class: {rates}."
    elif linear < 0.8 * local - 0.01:
        yield f"A straight boundary does better than the nearest neighbour: {rates}."
    elif local < 0.8 * linear - 0.01:
        yield f"The boundary is not straight, which favours k-NN: {rates}."


def _regression(summary: Summary, is_judged: bool) -> Iterator[str]:
    if summary["r_squared"] is None:
        yield "The target is constant, so there is nothing to predict."
        return
    best = summary["r_squared"]["best_k"]
    yield f"{_opening(summary, summary['r_squared'], is_judged)} {best['k']}-NN, the best tried, {_explains(best)}."
    yield from _units(summary, is_judged)
    neighbours = counted(summary["options"]["k"], "nearest neighbour")
    yield (
        f"For {percent(summary['kinds']['overlapping'] / summary['data']['rows'])} of the rows, the target "
        f"is more than one standard deviation from the mean of the {neighbours}."
    )


_FAMILIES = {"sanchez2007": "Sánchez et al. 2007", "lorena2019": "Lorena et al. 2019"}


def describe(summary: Mapping[str, Any]) -> list[str]:
    """The explanation, every measure, then the other findings. The text quotes the user's own names unescaped."""
    lines = explain(summary)
    footnotes: dict[str, int] = {}
    for family, title in _FAMILIES.items():
        lines += ["", title]
        for measure in (measure for measure in MEASURES.values() if measure.family == family):
            remark = summary["reasons"].get(measure.name) or summary["sampled"].get(measure.name, {}).get("text")
            mark = f" [{footnotes.setdefault(remark, len(footnotes) + 1)}]" if remark else ""
            lines += _measure_lines(measure, summary[family][measure.key], mark)
    findings = [finding["text"] for finding in summary["findings"].values() if finding]
    lines += ["", *(f"[{number}] {remark}" for remark, number in footnotes.items())]
    return lines + [text for text in (*findings, *summary["notes"]) if text not in lines]


def _measure_lines(measure: Measure, value: Any, mark: str) -> list[str]:
    about = f"{measure.title}; {measure.harder} is harder"
    if isinstance(value, dict):
        counts = [f"  {'':8}{count:>10,}  in class {label}" for label, count in value.items()]
        return [f"  {measure.key:8}{sum(value.values()):>10,}  {about}", *counts]
    return [f"  {measure.key:8}{'none' if value is None else f'{value:.4g}':>10}  {about}{mark}"]

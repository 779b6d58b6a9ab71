"""A few plain sentences on why a dataset is easy or hard for k-NN, each derived from a measure."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any

from beatknn.complexity.summary.placing import Placement, flatten, place
from beatknn.complexity.summary.wording import counted, listed, percent

Summary = Mapping[str, Any]

_NEARER = ((0.5, "much nearer"), (0.8, "nearer"), (1.0, "only a little nearer"), (inf, "no nearer"))
_APART = ((0.45, "close together"), (1.0, "somewhat apart"), (inf, "far apart"))
_VOLUMES = {"F2": "The classes' ranges overlap in a volume", "D2": "A neighbourhood fills a volume"}
_MOST_FINDINGS = 3
_FINDINGS = ("scale", "imbalance", "irrelevant_features", "dimensionality", "mislabelled", "outliers")


def explain(summary: Summary, others: Sequence[Mapping[str, Any]] = ()) -> list[str]:
    """Sentences on why a dataset is easy or hard for k-NN.

    `others` are other datasets' summaries to compare with, whole or flattened. The sentences quote the user's own
    class and feature names, so escape them before showing them.
    """
    placed = place(flatten(summary), map(flatten, others))
    sentences = list(_classes(summary, placed) if summary["data"]["classes"] else _regression(summary))
    for name, subject in _VOLUMES.items():
        volume = placed.get(f"sanchez2007.{name}")
        if volume and volume.among and volume.value is not None:
            sentences.append(f"{subject} of {volume.value:.3g} ({name}: {volume.text}).")
    findings = [summary["findings"][name] for name in _FINDINGS]
    return sentences + [finding["text"] for finding in findings if finding and finding["flag"]][:_MOST_FINDINGS]


def _cited(placed: Mapping[str, Placement], name: str, shown: str) -> str:
    placement = placed[name]
    return f"({shown} = {placement.value:.3g}{f', {placement.text}' if placement.among else ''})"


def _verdict(scores: Summary) -> str:
    """How hard the data is, from k-NN's error over a constant guess's, so that imbalance is not read as ease."""
    error_left = (1 - scores["best_k"]["overall"]) / (1 - scores.get("majority", 0.0))
    return "easy" if error_left < 0.2 else "moderately hard" if error_left < 0.6 else "hard"


def _opening(summary: Summary, scores: Summary) -> str:
    features = "raw" if summary["options"]["scaling"] == "none" else "scaled"
    return f"On its {features} features this dataset is {_verdict(scores)} for k-NN: leaving each row out,"


def _units(summary: Summary) -> Iterator[str]:
    if summary["row_scaling"] == summary["options"]["scaling"]:
        return
    scores = summary["standardised"]
    best = scores["best_k"]
    result = f"gets {percent(best['overall'])} right" if "majority" in scores else _explains(best)
    yield (
        f"Part of the difficulty comes from the features' units: once they are standardised "
        f"it is {_verdict(scores)}, and {best['k']}-NN {result}."
    )


def _explains(best: Summary) -> str:
    return f"explains {percent(best['overall']) if best['overall'] > 0 else 'none'} of the target's variance"


def _classes(summary: Summary, placed: Mapping[str, Placement]) -> Iterator[str]:
    measures, accuracy, k = summary["sanchez2007"], summary["accuracy"], summary["options"]["k"]
    best, majority = accuracy["best_k"], accuracy["majority"]
    scores = f"1-NN gets {percent(accuracy['nn']['overall'])} right"
    if best["k"] > 1:
        scores += f" and {best['k']}-NN, the best tried, {percent(best['overall'])}"
    yield (f"{_opening(summary, accuracy)} {scores}, against {percent(majority)} for always naming the largest class.")
    outvoted = "the nearest neighbour is" if k == 1 else f"most of the {k} nearest neighbours are"
    yield (
        f"For {percent(measures['D3_star'] / 100)} of the rows, {outvoted} "
        f"of another class {_cited(placed, 'sanchez2007.D3_star', 'D3*')}."
    )
    worst, right = min(best["by_class"].items(), key=lambda item: item[1])
    if right < best["overall"] - 0.1:
        yield f"Class {listed([worst])} suffers most: {best['k']}-NN gets {percent(right)} of it right."
    plain = 0.5 if summary["options"]["squared"] else 1.0
    if measures["N2"] is not None and (spread := summary["distributions"]["N2"]):
        # The median, since a few distant rows can decide N2's sums.
        typical = spread["quantiles"]["median"] ** plain
        nearer = next(words for limit, words in _NEARER if typical < limit)
        yield (f"A typical row is {nearer} to its own class than to another {_cited(placed, 'sanchez2007.N2', 'N2')}.")
    if measures["F1"] is not None:
        apart = next(words for limit, words in _APART if measures["F1"] ** plain < limit)
        yield f"For their spread, the classes' means are {apart} {_cited(placed, 'sanchez2007.F1', 'F1')}."
    yield from _units(summary)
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


def _regression(summary: Summary) -> Iterator[str]:
    if summary["r_squared"] is None:
        yield "The target is constant, so there is nothing to predict."
        return
    best = summary["r_squared"]["best_k"]
    yield f"{_opening(summary, summary['r_squared'])} {best['k']}-NN, the best tried, {_explains(best)}."
    yield from _units(summary)
    neighbours = counted(summary["options"]["k"], "nearest neighbour")
    yield (
        f"For {percent(summary['kinds']['overlapping'] / summary['data']['rows'])} of the rows, the target "
        f"is more than one standard deviation from the mean of the {neighbours}."
    )

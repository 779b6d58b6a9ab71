"""Sentences about a report's findings."""

from collections import Counter
from collections.abc import Iterable, Sequence

from beatknn.compare.across import gain_unit
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS
from beatknn.store.documents.reports import Findings, ReportDataset

_MOST_NAMED = 12


def listed(items: Iterable[str]) -> str:
    """With semicolons between the items if one of them has a comma."""
    *others, last = items
    if others and any("," in item for item in (*others, last)):
        return f"{'; '.join(others)}; and {last}"
    return f"{', '.join(others)} and {last}" if others else last


def gain_unit_of(datasets: Sequence[ReportDataset]) -> str:
    """The unit of 100 times a mean gain on these datasets."""
    return " or ".join(dict.fromkeys(gain_unit(METRICS[dataset.metric]) for dataset in datasets))


def default_title(found: Findings) -> str:
    methods = listed(found.methods[:-1]) if len(found.methods) <= 3 else f"{len(found.methods) - 1} methods"
    first, *other_metrics = {METRICS[dataset.metric].label for dataset in found.datasets}
    by_metric = "" if other_metrics else f", by {first}"
    return f"{methods} against tuned k-NN on {found.suite or _counted(found.datasets)}{by_metric}"


def methods_paragraph(found: Findings) -> str:
    datasets, n_pairs = found.datasets, len(found.pairs)
    names = f" ({', '.join(dataset.name for dataset in datasets)})" if len(datasets) <= _MOST_NAMED else ""
    sentences = [
        f"We compared {listed(found.methods[:-1])} with tuned k-nearest neighbours (k-NN) on "
        f"{_counted(datasets)}{names}, using beatknn {found.version} under protocol {found.protocol}.",
        f"On each dataset all methods had the same folds: {_tally([dataset.validation for dataset in datasets])}.",
        PROTOCOLS[found.protocol].words,
        f"The score is {_tally([METRICS[dataset.metric].label for dataset in datasets])} over the pooled "
        "predictions for the test rows.",
    ]
    if tests := dict.fromkeys(f"the {dataset.test}" for dataset in datasets if dataset.test):
        sentences.append(f"A difference on one dataset was tested by {' or '.join(tests)}, at the 5% level.")
    correction = f", each with Holm's correction over the {n_pairs} pairs of methods" if n_pairs > 1 else ""
    sentences += [
        "Across datasets we tested the mean gain on these datasets, with a standard error from each dataset's own, "
        f"and the gains on datasets like these by Wilcoxon's signed-rank test{correction}.",
        *found.notes,
    ]
    for column, method in enumerate(found.methods):
        attempts = [row[column] for row in found.attempts]
        if (made := sum(attempt.attempts for attempt in attempts)) > len(attempts):
            sentences.append(
                f"{method} was submitted {made:,} times in all; the latest attempt on each dataset counts."
            )
        if flagged := sum(bool(attempt.flags) for attempt in attempts):
            sentences.append(f"The service flagged {flagged} of the scores of {method} as implausible.")
    if any(attempt.evidence == "scored" for row in found.attempts for attempt in row):
        sentences.append("The service scored the submitted predictions, and did not check how they were made.")
    return " ".join(sentences)


def _counted(datasets: Sequence[ReportDataset]) -> str:
    return "one dataset" if len(datasets) == 1 else f"{len(datasets)} datasets"


def _tally(values: list[str]) -> str:
    """The one value, or each with the number of datasets that have it."""
    counts = Counter(values)
    return values[0] if len(counts) == 1 else listed(f"{value} (on {count})" for value, count in counts.most_common())

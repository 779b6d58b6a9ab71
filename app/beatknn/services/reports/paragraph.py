"""A report in words: its title, its methods paragraph, its notes, and the sentences that every caption repeats."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import shorten

from beatknn.compare.references import REFERENCES
from beatknn.compare.results import datasets_needed, gain_unit
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS
from beatknn.services.boards.methods import BASELINE
from beatknn.services.reports.choosing import ChosenDataset, is_skipped
from beatknn.store.documents import Findings, ReportDataset
from beatknn.store.tables import Submission
from beatknn.words import counted, with_and

UNTOLD_TUNING = "Its author does not say what was tuned."
_MOST_NAMED = 12
_MOST_SCOPES = 6
_MOST_WAYS_OF_TUNING = 2
_LONGEST_DESCRIPTION = 400
_SOURCE = re.compile(
    r"(?P<kind>Tuned|Defaults)\. (Not tuned\. )?(?P<what>.+?)(\. (?P<how>[^(].*?))?(\. \((?P<library>[^()]+)\))?"
)
"""How the service describes an entry of its own; see `Reference.describe`."""


def default_title(found: Findings) -> str:
    methods = with_and(found.methods[:-1]) if len(found.methods) <= 3 else f"{len(found.methods) - 1} methods"
    first, *other_metrics = {METRICS[dataset.metric].label for dataset in found.datasets}
    by_metric = "" if other_metrics else f", by {first}"
    return f"{methods} against tuned k-NN on {found.suite or _counted(found.datasets)}{by_metric}"


def methods_paragraph(found: Findings) -> str:
    """The data, the methods, the tests and the notes, with an empty line between them."""
    parts = _on_the_data(found), _on_the_methods(found), _on_the_tests(found), found.notes
    return "\n\n".join(" ".join(filter(None, sentences)) for sentences in parts if sentences)


def _on_the_data(found: Findings) -> list[str]:
    datasets = found.datasets
    names = f" ({', '.join(dataset.name for dataset in datasets)})" if len(datasets) <= _MOST_NAMED else ""
    designs = [re.sub(r", (.*)", r" (\1)", dataset.validation) for dataset in datasets]
    metrics = [METRICS[dataset.metric].label for dataset in datasets]
    return [
        f"We compared {with_and(found.methods[:-1])} with tuned k-nearest neighbours (k-NN) on "
        f"{_counted(datasets)}{names}, using beatknn {found.version} under protocol {found.protocol}.",
        f"On each dataset all methods had the same folds: {_each_with_its_datasets(designs, datasets)}.",
        f"The score, over the pooled predictions for the test rows, is {_each_with_its_datasets(metrics, datasets)}.",
        scope_of(datasets),
    ]


def _on_the_methods(found: Findings) -> list[str]:
    sentences = []
    for column, (method, words) in enumerate(zip(found.methods, found.tuning, strict=True)):
        sentences += _how_entered(found, column)
        sentences.append(tuning_in_full(method, words, found.attempts[0][column].evidence))
    return sentences + _skipped(found)


def _on_the_tests(found: Findings) -> list[str]:
    datasets, sentences = found.datasets, []
    if tests := dict.fromkeys(f"the {dataset.test}" for dataset in datasets if dataset.test):
        seeds = ", with the variance between seeds added" if has_seeds(found) else ""
        sentences.append(f"A difference on one dataset was tested by {' or '.join(tests)}{seeds}, at the 5% level.")
    correction = f", each with Holm's correction over {corrected_over(found)}" if len(found.pairs) > 1 else ""
    sentences.append(
        "Across datasets we tested the mean gain on these datasets, with a standard error from each dataset's own, "
        f"and the gains on datasets like these by Wilcoxon's signed-rank test{correction}."
    )
    if found.proper:
        sentences.append(
            f"Where methods gave confidences we also show the {METRICS[found.proper.metric].label}, a proper score; "
            "it is not the declared metric."
        )
    return sentences


def _how_entered(found: Findings, column: int) -> list[str]:
    method, attempts, sentences = found.methods[column], [row[column] for row in found.attempts], []
    seeds = [row[column] or 1 for row in found.seeds]
    if any(attempt.evidence != "server" for attempt in attempts):
        sentences.append(
            f"{method} was trained by its author, not by the service, which scored its predictions and did not check "
            "how they were made."
        )
    if max(seeds) > 1:
        count = max(seeds) if min(seeds) == max(seeds) else f"{min(seeds)} to {max(seeds)}"
        sentences.append(f"The scores of {method} are means over {count} seeds.")
    if (made := sum(attempt.attempts for attempt in attempts)) > sum(seeds):
        sentences.append(f"{method} was submitted {made:,} times in all; the latest entry on each dataset counts.")
    if flagged := sum(bool(attempt.flags) for attempt in attempts):
        sentences.append(f"The service flagged {flagged} of the scores of {method} as implausible.")
    return sentences


def notes_on(found: Findings, chosen: Sequence[ChosenDataset]) -> list[str]:
    """What a reader must know so as not to be misled."""
    datasets, notes = found.datasets, []
    n_tables = len({dataset.table for dataset in datasets})
    if n_tables < len(datasets):
        notes.append(
            f"Some of these datasets are copies of one table. A table counts once, with the mean of its copies, so "
            f"the ranks and tests are over {n_tables}."
        )
    if found.datasets_needed and n_tables < found.datasets_needed:
        notes.append(_too_few_datasets(found, n_tables, found.datasets_needed))
    if len(metrics := dict.fromkeys(dataset.metric for dataset in datasets)) > 1:
        units = "; ".join(gain_unit(METRICS[name]) for name in metrics)
        notes.append(f"The tests across datasets pool gains of different units: {units}.")
    if any(dataset.metric != dataset.declared_metric for dataset in datasets):
        notes.append(
            f"{METRICS[datasets[0].metric].title} is not the metric that every dataset declared at its upload."
        )
    notes += dict.fromkeys(note for one in chosen for note in one.kind.report_notes)
    for method, attempts in zip(found.methods, zip(*found.attempts, strict=True), strict=True):
        if len({attempt.commit for attempt in attempts}) > 1:
            commits = _each_with_its_datasets([attempt.commit or "none" for attempt in attempts], datasets)
            notes.append(f"The entries of {method} are from different commits: {commits}.")
    # An attempt's warnings are about its dataset's declared metric, so they do not hold for another.
    warned = [
        dataset.name
        for dataset, attempts in zip(datasets, found.attempts, strict=True)
        if dataset.metric == dataset.declared_metric and any(attempt.warnings for attempt in attempts)
    ]
    if warned:
        notes.append(f"On {with_and(warned)}, the service warns that a verdict may mislead.")
    return notes + [f"{one.name}: {one.scope_warning.replace('`', '')}" for one in datasets if one.scope_warning]


def _too_few_datasets(found: Findings, n_tables: int, needed: int) -> str:
    corrected = f" after Holm's correction over {len(found.pairs)} pairs" if len(found.pairs) > 1 else ""
    with_control = datasets_needed(len(found.methods) - 1)
    fewer = f", or {with_control} with one method as the control" if with_control < needed else ""
    return (
        f"With {counted(n_tables, 'dataset')}, no test of datasets like these can reach 5%{corrected}: "
        f"that takes at least {needed} datasets{fewer}."
    )


# Sentences that captions share with the paragraph.


def scope_of(datasets: Sequence[ReportDataset]) -> str:
    """What the scores speak of. Empty for a report that was made before this was kept."""
    scopes = [(dataset.scope or "").replace("`", "") for dataset in datasets]
    if len(set(scopes)) > _MOST_SCOPES:
        return "Scores are on new rows, new subjects or later dates, as the table of datasets says for each."
    return f"Scores are on {_each_with_its_datasets(scopes, datasets)}." if all(scopes) else ""


def dependence_warning(datasets: Sequence[ReportDataset]) -> str:
    """Empty unless some of these datasets have folds that ignore subjects, a series or copies."""
    if warned := [dataset.name for dataset in datasets if dataset.scope_warning]:
        return f"On {_named(warned)} the folds ignore dependence between rows, so scores may be too good."
    return ""


def how_tuned(found: Findings) -> list[str]:
    """The notes below a table: each method's tuning in brief, and which were skipped."""
    return tuning_in_brief(dict(zip(found.methods, found.tuning, strict=False))) + _skipped(found)


def _skipped(found: Findings) -> list[str]:
    sentences = []
    for method, attempts in zip(found.methods, zip(*found.attempts, strict=True), strict=True):
        if skipped := [one.name for one, attempt in zip(found.datasets, attempts, strict=True) if attempt.skipped]:
            sentences.append(f"{method} was skipped for its cost on {_named(skipped)}; it is tested only where it ran.")
    return sentences


def tuning_in_brief(tuning: Mapping[str, str]) -> list[str]:
    """The service's methods lose their lists of values, and methods with equal texts are joined."""
    references = [reference for of_task in REFERENCES.values() for reference in of_task.values()]
    briefs = {reference.describe(): reference.describe_briefly() for reference in references}
    briefs |= {protocol.words: protocol.words.split(". ")[0].removesuffix(".") + "." for protocol in PROTOCOLS.values()}
    methods_by_text: dict[str, list[str]] = {}
    for method, words in tuning.items():
        text = next((brief for full, brief in briefs.items() if words.startswith(full)), words)
        methods_by_text.setdefault(text, []).append(method)
    return [f"{with_and(methods)}: {text}" for text, methods in methods_by_text.items()]


def tuning_in_full(method: str, words: str, evidence: str) -> str:
    """What an entry says of itself, as sentences for a paper.

    >>> tuning_in_full("LDA", "Defaults. Not tuned. A linear rule. (scikit-learn 1.8).", "server")
    'LDA (a linear rule; scikit-learn 1.8) was not tuned.'
    """
    words = words.removesuffix(".")
    if evidence != "server":
        if words.startswith(UNTOLD_TUNING.removesuffix(".")):
            return f"{words.replace('Its author', f'The author of {method}', 1)}."
        return f"The author of {method} describes it thus: {words}."
    if not (parts := _SOURCE.fullmatch(words)):
        return f"{method} was fitted as follows. {words}."
    what = re.sub(r"^(?!Kordos|Gaussian)[A-Z](?=[a-z]*\b)", lambda first: first[0].lower(), parts["what"])
    aside = "; ".join(filter(None, [what * (what not in method), parts["library"]]))
    was = "was tuned" if parts["kind"] == "Tuned" else "was not tuned"
    return " ".join(filter(None, [method, aside and f"({aside})", f"{was}.", parts["how"] and f"{parts['how']}."]))


def has_seeds(found: Findings) -> bool:
    return any((count or 0) > 1 for row in found.seeds for count in row)


def corrected_over(found: Findings, n_pairs: int | None = None) -> str:
    n_pairs = len(found.pairs) if n_pairs is None else n_pairs
    which = f"{found.control} with another method" if found.control else "methods"
    return f"the {n_pairs} pairs of {which}" if n_pairs > 1 else "one pair"


def gain_unit_of(datasets: Sequence[ReportDataset]) -> str:
    """The unit of 100 times a mean gain on these datasets."""
    return " or ".join(dict.fromkeys(gain_unit(METRICS[dataset.metric]) for dataset in datasets))


# What a report keeps of its sources, in words.


def tuning_of(entries: Sequence[list[Submission]]) -> str:
    """What was tuned, from the descriptions of one method's entries."""
    latest = [entry[0] for entry in entries if not is_skipped(entry[0])] or [entries[0][0]]
    if latest[0].evidence == "server" and latest[0].method.name == BASELINE:
        return PROTOCOLS[latest[0].protocol or 1].words
    texts = Counter(text.removesuffix(".") for attempt in latest if (text := _own_words(attempt)))
    if not texts:
        return UNTOLD_TUNING
    ways = [
        text + (f" (on {count})" if count < len(latest) else "")
        for text, count in texts.most_common(_MOST_WAYS_OF_TUNING)
    ]
    words = "; ".join(ways + (["otherwise on the rest"] if len(texts) > len(ways) else []))
    return words.replace(f"; {UNTOLD_TUNING} Its parameters were", "; or its parameters were") + "."


def _own_words(attempt: Submission) -> str:
    if attempt.evidence == "server":
        return attempt.source or ""
    parameters = attempt.parameters and f"{UNTOLD_TUNING} Its parameters were {attempt.parameters}"
    return shorten(attempt.description.strip() or parameters or "", _LONGEST_DESCRIPTION, placeholder="…")


def validation_of(chosen: ChosenDataset) -> str:
    dataset, reading = chosen.dataset, chosen.dataset.reading
    if reading.folding == "time":
        return f"forward chaining over {dataset.folds + 1} blocks of time"
    repeats = f"{dataset.repeats} × " if dataset.repeats > 1 else ""
    design = "train/test split" if dataset.folds == 1 else f"{dataset.folds}-fold cross-validation"
    details = ["given with the data" if reading.folding == "given" else f"seed {dataset.seed}"]
    if reading.dependence.decides_folds:
        details.append("groups kept together" if reading.dependence.grouped else "copies kept together")
    details += chosen.kind.design_details
    return ", ".join([repeats + design, *details])


def _named(names: list[str]) -> str:
    return with_and(names) if len(names) <= 3 else f"{len(names)} datasets"


def _counted(datasets: Sequence[ReportDataset]) -> str:
    return "one dataset" if len(datasets) == 1 else f"{len(datasets)} datasets"


def _each_with_its_datasets(values: list[str], datasets: Sequence[ReportDataset]) -> str:
    """The one value, or each with the datasets that have it."""
    names_by_value: dict[str, list[str]] = {}
    for value, dataset in zip(values, datasets, strict=True):
        names_by_value.setdefault(value, []).append(dataset.name)
    if len(names_by_value) == 1:
        return values[0]
    return with_and(f"{value} for {_named(names)}" for value, names in names_by_value.items())

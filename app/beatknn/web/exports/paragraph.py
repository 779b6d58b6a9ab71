"""The methods paragraph, to paste into a paper."""

from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS
from beatknn.services.reports.paragraph import UNTOLD_TUNING, tuning_in_full
from beatknn.services.schemas.boards import SubmissionView
from beatknn.services.schemas.datasets import DatasetView
from beatknn.services.schemas.runs import RunResult
from beatknn.web.pages.formats import difference, interval, number, p_value, score, validation


def of_baseline(dataset: DatasetView, result: RunResult) -> str:
    metric = result.metric
    split = {"given": " (given with the data)", "random": f" (seed {dataset.seed})", "time": ""}[dataset.folding]
    grouping = f" {dataset.dependence.explanation}" if dataset.dependence.decides_folds else ""
    spread = f" (95% interval {' to '.join(score(end, metric) for end in result.interval)})" if result.interval else ""
    pooling = "On the test rows" if dataset.folds == 1 else "Over the pooled out-of-fold predictions"
    if dataset.kind.baseline_rows:
        pooling = f"By cross-validation on {dataset.kind.baseline_rows}"
    averaging = ", averaged over the repeats" if dataset.repeats > 1 else ""
    grid = f"{result.grid_size:,} settings" + (f", on at most {result.sample:,} rows" if result.sample else "")
    closing = f"The choice was among {grid}; on all rows it gives {result.grid_choice_in_words}."
    if result.classic_score is not None:
        closing = f"Classic k-NN, chosen among {grid}, reached {score(result.classic_score, metric)}."
    by_rows = ""
    if result.score_by_rows is not None:
        figure = score(result.score_by_rows, metric)
        by_rows = f" With the rows dealt at random it was {figure}, since then {dataset.dependence.leak}."
    return (
        f"As a baseline on {dataset.name} ({dataset.rows:,} rows, {dataset.n_features:,} features) we used "
        f"k-nearest neighbours, tuned by beatknn {result.version} (protocol {result.protocol}) and evaluated by "
        f"{validation(dataset)}{split}.{_plain(grouping)} {PROTOCOLS[result.protocol].words} No test label took part "
        f"in any fit or choice. {pooling}{averaging}, its {METRICS[metric].label} was {score(result.score, metric)}"
        f"{spread}. {scope_sentences(dataset)}{_plain(by_rows)} {closing}{_credit(dataset)}"
    )


def scope_sentences(dataset: DatasetView) -> str:
    """What its scores speak of, and the warning if its folds ignore dependent rows."""
    return _plain(" ".join(filter(None, [f"Scores are on {dataset.scope}.", dataset.scope_warning])))


def _plain(text: str) -> str:
    """Without the backticks around columns' names."""
    return text.replace("`", "")


def _credit(dataset: DatasetView) -> str:
    parts = {"source": dataset.source, "licence": dataset.licence}
    return "".join(f" The data's {label} is {text.removesuffix('.')}." for label, text in parts.items() if text)


def of_board_rows(submission: SubmissionView, rows: str) -> str:
    """Follows the baseline's paragraph where the board is scored on other rows than the baseline's own figures."""
    baseline_score = score(submission.baseline_score, submission.metric)
    return f"On {rows}, tuned k-NN reached {baseline_score}."


def _test_figures(submission: SubmissionView) -> str:
    """Verdicts stored by version 0.1 lack them."""
    if submission.variance_factor is None or submission.degrees_of_freedom is None:
        return ""
    widened = f", with the variance multiplied by {submission.variance_factor:.3g} to allow for shared training data"
    figures = f"{number(submission.degrees_of_freedom)} degrees of freedom"
    return f" ({figures}{widened})" if submission.variance_factor > 1 else f" ({figures})"


def of_comparison(submission: SubmissionView) -> str:
    """Follows the baseline's paragraph."""
    metric = submission.metric
    change = difference(submission.difference, metric)
    gain = METRICS[metric].describe_difference(change)
    test = "Too few rows were tested for a significance test."
    if submission.p_value is not None:
        p, name = p_value(submission.p_value), submission.test or "test of that protocol"
        test = (
            f"By the {name}{_test_figures(submission)}, its 95% interval is {interval(submission.interval, metric)} "
            f"(two-sided p {p if p.startswith('<') else f'= {p}'}); the verdict is {submission.verdict}."
        )
    if submission.verdict == "inconclusive" and submission.detectable:
        size = METRICS[metric].format_size(submission.detectable) + METRICS[metric].difference_unit
        test += f" The test had 80% power to detect a difference of {size}."
    attempts = f" {submission.attempts:,} attempts were submitted in all." if submission.attempts > 1 else ""
    trained = f" {submission.method} was trained by its author, not by the service, which"
    unchecked = f"{trained} scored its predictions and did not check how they were made."
    unseen = f"{trained} kept the test targets from its author."
    cautions = {"scored": unchecked, "sealed": unseen}.get(submission.evidence, "") + "".join(
        f" {flag}" for flag in submission.flags
    )
    if submission.entry_seeds > 1:
        mean = score(submission.entry_score, metric)
        attempts = f" This is one of {submission.entry_seeds} seeds, whose mean was {mean}.{attempts}"
    tuning = submission.source if submission.evidence == "server" else submission.method_description.strip()
    return (
        f"On the same test rows, {submission.method} reached {score(submission.score, metric)}, {gain}. "
        f"{test}{attempts}{cautions} {tuning_in_full(submission.method, tuning or UNTOLD_TUNING, submission.evidence)}"
    )

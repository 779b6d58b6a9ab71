"""The pages' tables, as sheets to download. Each reads what the viewer may see."""

from functools import partial

from beatknn.errors import ConflictError
from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS, with_deviation
from beatknn.services import datasets
from beatknn.services.boards import leaderboards, submissions
from beatknn.services.boards.methods import BASELINE, says_skipped
from beatknn.services.boards.standings import rank_by_measure, service_methods, standings
from beatknn.services.reports.paragraph import tuning_in_brief
from beatknn.services.schemas import Paging
from beatknn.services.schemas.boards import Entry, MeasureQuery, StandingsQuery
from beatknn.web.dependencies import Caller
from beatknn.web.exports.paragraph import scope_sentences
from beatknn.web.exports.tables import Heading, Sheet
from beatknn.web.forms import query_as
from beatknn.web.pages import formats
from beatknn.words import counted, with_and

_WHOLE_BOARD = Paging.model_construct(limit=100_000, offset=0)
FLAG_MARK, FLAG_LEGEND = "†", "† Flagged as implausible."


def _with_remarks(entry: Entry) -> str:
    remarks: list[str] = [] if entry.evidence == "server" else [entry.evidence]
    remarks += [formats.public_score(entry)] if entry.held else []
    remarks += [f"{entry.seeds:,} seeds"] if entry.seeds > 1 else []
    remarks += [f"{entry.attempts:,} attempts"] if entry.attempts > entry.seeds else []
    return entry.label + (FLAG_MARK if entry.flags else "") + (f" ({', '.join(remarks)})" if remarks else "")


def dataset_board(call: Caller) -> Sheet:
    dataset = datasets.get_dataset(call.service, call.viewer, call.request.path_params["dataset_id"])
    board = leaderboards.dataset_board(call.service, call.viewer, dataset.id, _WHOLE_BOARD)
    entries, metric = board.entries, dataset.metric
    caption = (
        f"{METRICS[metric].title} on {dataset.name}, by {formats.validation(dataset)}. {scope_sentences(dataset)} "
        f"Differences from tuned k-NN{', in points,' if METRICS[metric].percent else ''} favour the method when "
        "positive. The service ran the methods without a remark. Scored predictions were submitted; reported scores "
        "are not checked."
    )
    caption += " ± gives the standard deviation over seeds." if any(entry.seeds > 1 for entry in entries) else ""
    tuning = {one.method: one.source for one in entries if one.evidence == "server" and one.source}
    skipped = [one.method for one in board.pending if says_skipped(one.error)]
    score, difference = (partial(shown, metric=metric) for shown in (formats.score, formats.difference))
    if not dataset.kind.has_verdicts:  # such scores have fewer digits
        score, difference = partial(METRICS[metric].format), partial(METRICS[metric].format_difference)
    legend = FLAG_LEGEND if any(entry.flags for entry in entries) else ""
    return Sheet.of(
        " ".join(filter(None, [caption, dataset.kind.board_caption, legend])),
        [
            Heading("rank", "Rank", str),
            Heading("method", None),
            Heading(None, "Method", value=_with_remarks, is_key=True),
            Heading("evidence", None),
            Heading("score", None),
            Heading(None, "Score", str, lambda entry: with_deviation(score(entry.score), entry.deviation)),
            Heading("difference", "Diff.", difference),
            Heading(None, "95% interval", partial(formats.interval, metric=metric), lambda entry: entry.interval),
            Heading("interval_low", None, value=lambda entry: entry.interval and entry.interval[0]),
            Heading("interval_high", None, value=lambda entry: entry.interval and entry.interval[1]),
            Heading("p_value", "p", formats.p_value),
            Heading("verdict", "Verdict"),
            Heading("attempts", None),
            Heading("flags", None, value=lambda entry: " ".join(entry.flags)),
            *(Heading(name, None) for name in ("scored_on", "held") if dataset.kind.board_rows),
            *(Heading(name, None) for name in ("seeds", "deviation", "fit_seconds", "predict_seconds", "source")),
            Heading("owner", None),
        ],
        entries,
        _tuning_notes(dataset.protocol, tuning, skipped, any(one.evidence != "server" for one in entries)),
    )


def _tuning_notes(protocol: int, tuning: dict[str, str], skipped: list[str], has_submitted: bool) -> str:
    """`tuning` describes each method that the service ran."""
    sentences = tuning_in_brief(tuning | {BASELINE: PROTOCOLS[protocol].words})
    sentences += [f"Skipped for their cost: {with_and(skipped)}."] if skipped else []
    sentences += ["Submitted methods were trained and tuned by their authors."] if has_submitted else []
    return " ".join(sentences)


def across_datasets(call: Caller) -> Sheet:
    query = query_as(StandingsQuery, call.request)
    found = standings(call.service, call.viewer, query, with_groups=False)
    tuning, skipped = service_methods(call.service, call.viewer, query)
    left_out = [f"{method} on {counted(count, 'dataset')}" for method, count in skipped.items()]
    has_submitted = any(line.evidence != "server" for line in found.by_rating)
    caption = (
        f"Methods against tuned k-NN on {found.tables} datasets{f' of {found.suite}' if found.suite else ''}"
        f"{f', under protocol {found.protocol}' if found.protocol else ''}. Ratings are on the Elo scale. The verdicts "
        "are on a method's own datasets, by its mean gain, and on datasets like these, by Wilcoxon's signed-rank "
        "test; neither is corrected for the other methods. * Submitted predictions."
    )
    caption += " Copies of a table count once." if found.tables < found.datasets else ""
    by_mean_rank = "rank", "method", "datasets", "mean_rank", "mean_gain", "wins", "ties", "losses", "p_holm", "verdict"
    return Sheet.of(
        f"{caption} {FLAG_LEGEND}" if any(line.flagged for line in found.by_rating) else caption,
        [
            *(Heading(name, None) for name in (*by_mean_rank, "p_value")),
            Heading("place", "#", str),
            Heading(
                None,
                "Method",
                value=lambda line: (
                    line.label + ("*" if line.evidence != "server" else "") + (FLAG_MARK if line.flagged else "")
                ),
                is_key=True,
            ),
            Heading("rating", "Rating", formats.rating),
            Heading(None, "95% interval", formats.rating_interval, lambda line: line.rating_interval),
            Heading("rating_low", None, value=lambda line: line.rating_interval[0]),
            Heading("rating_high", None, value=lambda line: line.rating_interval[1]),
            Heading(None, "Sets", str, lambda line: line.tables),
            Heading("on_these_datasets", "On these"),
            Heading("on_datasets_like_these", "Like these"),
            *(Heading(name, None) for name in ("evidence", "flagged", "sealed", "owner", "tables")),
        ],
        found.by_rating,
        _tuning_notes(found.protocol, tuning, left_out, has_submitted) if found.protocol else "",
    )


def by_complexity(call: Caller) -> Sheet:
    found = rank_by_measure(call.service, call.viewer, query_as(MeasureQuery, call.request))
    of_method = [
        Heading("gain", f"Gain of {found.method}", formats.points),
        Heading(
            None, "Unit", value=lambda entry: formats.gain_unit(entry.metric) + (FLAG_MARK if entry.flagged else "")
        ),
        Heading("metric", None),
        Heading("protocol", "Protocol", str),
        Heading("flagged", None),
    ]
    legend = FLAG_LEGEND if any(entry.flagged for entry in found.entries) else ""
    return Sheet.of(
        f"Datasets from easiest to hardest by {found.measure}: {found.title}. {found.warning or ''} {legend}".strip(),
        [
            Heading("rank", "Rank", str),
            Heading("name", "Dataset", is_key=True),
            Heading("value", "Value", formats.number),
            *(of_method if found.method else ()),
        ],
        found.entries,
    )


def folds(call: Caller) -> Sheet:
    found = submissions.get_submission(call.service, call.viewer, call.request.path_params["submission_id"])
    if not (found.baseline_fold_scores and found.dataset_id):
        raise ConflictError("This submission has no folds to compare.")
    dataset = datasets.get_dataset(call.service, call.viewer, found.dataset_id)
    tuning = {found.method: found.source} if found.evidence == "server" and found.source else {}
    score, change = (partial(shown, metric=found.metric) for shown in (formats.score, formats.difference))
    columns = [found.fold_scores, found.baseline_fold_scores, found.fold_differences, *filter(None, [found.fold_terms])]
    subject = (
        f"{formats.sentence(METRICS[found.metric].label)} of {found.method} and tuned k-NN on {found.dataset_name}."
    )
    return Sheet(
        " ".join([subject, scope_sentences(dataset), *found.flags]),
        [
            Heading("fold", "Fold", str, is_key=True),
            Heading("score", found.method, score),
            Heading("baseline_score", "Tuned k-NN", score),
            Heading("difference", "Difference", change),
            *([Heading("term", "In the test", change)] if found.fold_terms else []),
        ],
        [(fold, *figures) for fold, figures in enumerate(zip(*columns, strict=True))],
        _tuning_notes(found.protocol or dataset.protocol, tuning, [], found.evidence != "server"),
    )

"""A report as files for a paper: its tables, charts, paragraph and citation, and a whole LaTeX document.

The report's page shows the same `PaperTable`s, so that the two cannot differ.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean
from urllib.parse import quote

import numpy as np

from beatknn.charts import comparison
from beatknn.compare.results import by_table, gain_unit
from beatknn.metrics import METRICS, MetricName, with_deviation
from beatknn.services.reports.paragraph import (
    corrected_over,
    dependence_warning,
    gain_unit_of,
    has_seeds,
    how_tuned,
    scope_of,
)
from beatknn.services.schemas.reports import Figures, MethodPair, ReportView
from beatknn.web.exports import drawings, tables
from beatknn.web.exports.sheets import FLAG_LEGEND, FLAG_MARK
from beatknn.web.exports.tables import Heading, Sheet
from beatknn.web.links import links
from beatknn.web.pages import formats
from beatknn.words import with_and

_MARKS = {"better": "▲", "worse": "▼"}
_SAME_SCORE = 1e-10
_SHORTEST_TIME = 1e-4
"""Keeps a time of 0 on a logarithmic axis."""
_LONGEST_NOTES = 2400
"""Characters that fit below a table."""
_LONGEST_NAMES = 150
"""Characters of methods' names in a caption."""
_SERVICES_MACHINE, _AUTHORS_MACHINE = "the service's machine", "its author's machine"

# Tables with a row a dataset and a column a method.


@dataclass(frozen=True)
class Cell:
    text: str
    is_best: bool = False
    verdict: str | None = None
    """Against the control, or else tuned k-NN, on this dataset."""
    is_flagged: bool = False

    @property
    def marks(self) -> str:
        return _MARKS.get(self.verdict or "", "") + (FLAG_MARK if self.is_flagged else "")


@dataclass(frozen=True)
class PaperTable:
    caption: str
    rows: list[tuple[str, list[Cell]]]
    has_summary_row: bool = False


def scores(report: ReportView) -> PaperTable:
    metrics = [dataset.metric for dataset in report.datasets]
    rows = _score_rows(report, metrics, report.scores, report.deviations, report.pairs)
    ranks = [Cell(formats.NOTHING if rank is None else f"{rank:.2f}") for rank in report.mean_ranks]
    return PaperTable(_scores_caption(report, metrics), [*rows, ("Mean rank", ranks)], has_summary_row=True)


def proper_scores(report: ReportView) -> PaperTable | None:
    if (proper := report.proper) is None:
        return None
    rows = _score_rows(report, [proper.metric] * len(report.datasets), proper.scores, proper.deviations, proper.pairs)
    caption = _scores_caption(report, [proper.metric])
    return PaperTable(
        f"A proper score, not the declared metric. {caption} A dash marks a method without confidences.", rows
    )


def _score_rows(
    report: ReportView, metrics: list[MetricName], means: Figures, deviations: Figures, pairs: list[MethodPair]
) -> list[tuple[str, list[Cell]]]:
    rows = []
    for row, (dataset, metric) in enumerate(zip(report.datasets, metrics, strict=True)):
        known = {column: score for column, score in enumerate(means[row]) if score is not None}
        if not known:
            continue
        best = (max if METRICS[metric].higher_is_better else min)(known.values())
        cells = [Cell("skipped" if attempt.skipped else formats.NOTHING) for attempt in report.attempts[row]]
        for (column, score), text in zip(known.items(), formats.aligned_scores([*known.values()], metric), strict=True):
            cells[column] = Cell(
                with_deviation(text, deviations[row][column]),
                is_best=abs(score - best) <= _SAME_SCORE * best,
                verdict=_verdict(report, pairs, report.methods[column], row),
                is_flagged=bool(report.attempts[row][column].flags),
            )
        rows.append((dataset.name + (f" ({METRICS[metric].label})" if len(set(metrics)) > 1 else ""), cells))
    return rows


def _verdict(report: ReportView, pairs: list[MethodPair], method: str, row: int) -> str | None:
    wanted = (report.control, method) if report.control else (method, report.methods[-1])
    test = next((pair.by_dataset[row] for pair in pairs if (pair.a, pair.b) == wanted), None)
    return (test.reversed() if report.control else test).verdict if test else None


def _scores_caption(report: ReportView, names: Sequence[MetricName]) -> str:
    metrics = [METRICS[name] for name in dict.fromkeys(names)]
    which = "; ".join(f"{one.label}, {'higher' if one.higher_is_better else 'lower'} is better" for one in metrics)
    return _caption(
        report,
        f"{formats.sentence(which)}.",
        "± gives the standard deviation over seeds." if has_seeds(report) else "",
        "The best score on each dataset is in bold. ▲ and ▼ mark a method that is better or worse than "
        f"{report.control or 'tuned k-NN'} on that dataset at the 5% level, not corrected.",
    )


def _caption(report: ReportView, subject: str, *more: str) -> str:
    """Every caption says what the scores speak of, and warns where the folds ignore dependent rows."""
    warning, legend = dependence_warning(report.datasets), FLAG_LEGEND if flagged_methods(report) else ""
    return " ".join(filter(None, [subject, scope_of(report.datasets), warning, *more, legend]))


def flagged_methods(report: ReportView) -> set[str]:
    return {name for row in report.attempts for name, attempt in zip(report.methods, row, strict=True) if attempt.flags}


def times(report: ReportView) -> PaperTable | None:
    """None if no method was timed."""
    rows, timed = [], set()
    for dataset, *figures in zip(
        report.datasets, report.attempts, report.fit_seconds, report.predict_seconds, strict=True
    ):
        cells = []
        for column, (attempt, *seconds) in enumerate(zip(*figures, strict=True)):
            if any(value is not None for value in seconds):
                timed.add(column)
                cells.append(Cell(" / ".join(formats.number(value, 2) for value in seconds)))
            else:
                cells.append(Cell("skipped" if attempt.skipped else formats.NOTHING))
        rows.append((dataset.name, cells))
    if not timed:
        return None
    own = [report.methods[column] for column in sorted(timed) if _machine(report, column) == _AUTHORS_MACHINE]
    whose = f"Times are from {_SERVICES_MACHINE}."
    if own:
        others = f"; the others are from {_SERVICES_MACHINE}" if len(own) < len(timed) else ""
        named = with_and(own) if len(with_and(own)) <= _LONGEST_NAMES else "the submitted methods"
        whose = f"The times of {named} are from the author's own machine, and are not checked{others}."
    return PaperTable(f"Seconds to fit / to predict one fold, with any tuning, as a mean over the folds. {whose}", rows)


def _machine(report: ReportView, column: int) -> str:
    return _SERVICES_MACHINE if report.attempts[0][column].evidence == "server" else _AUTHORS_MACHINE


def _grid_as_latex(report: ReportView, name: str, grid: PaperTable | None) -> str | None:
    if grid is None:
        return None
    names, cells = zip(*grid.rows, strict=True)
    columns = [tables.LatexColumn("Dataset", names, is_text=True, is_key=True)]
    for method, column in zip(report.methods, zip(*cells, strict=True), strict=True):
        # The marks come first, so that the digits of a column stay under each other.
        texts = [(tables.Bold if cell.is_best else str)(cell.marks + cell.text) for cell in column]
        columns.append(tables.LatexColumn(method, texts))
    label, notes = _label(report, name), _notes(report)
    return tables.table(grid.caption, columns, label, notes=notes, rule_above_last_row=grid.has_summary_row)


def _label(report: ReportView, name: str) -> str:
    return f"{_citation_key(report)}-{name}"


def _notes(report: ReportView) -> str:
    """What was tuned, and what was skipped."""
    notes = " ".join(how_tuned(report))
    return notes if len(notes) <= _LONGEST_NOTES else "The methods paragraph says how each method was tuned."


def _table_as_csv(report: ReportView) -> str:
    headings = [Heading(name, None) for name in ("dataset", "metric", *report.methods, "flagged")]
    rows = [
        (one.name, one.metric, *means, "; ".join(m for m, a in zip(report.methods, attempts, strict=True) if a.flags))
        for one, means, attempts in zip(report.datasets, report.scores, report.attempts, strict=True)
    ]
    return Sheet("", headings, rows).csv()


def _entries_as_csv(report: ReportView) -> str:
    """All that is known of each score, a line for each dataset and method."""
    figures: dict[str, Sequence[Sequence[float | None]]]
    figures = {"score": report.scores, "deviation": report.deviations, "seeds": report.seeds}
    figures |= {"fit_seconds": report.fit_seconds, "predict_seconds": report.predict_seconds}
    if report.proper:
        figures[report.proper.metric] = report.proper.scores
    names = "dataset", "scope", "metric", "method", *figures, "machine", "commit", "skipped", "tuning"
    rows = [
        (
            *(dataset.name, dataset.scope, dataset.metric, report.methods[column]),
            *(values[row][column] for values in figures.values()),
            *(
                _machine(report, column),
                attempt.commit,
                attempt.skipped,
                report.tuning[column] if report.tuning else None,
            ),
        )
        for row, dataset in enumerate(report.datasets)
        for column, attempt in enumerate(report.attempts[row])
    ]
    return Sheet("", [Heading(name, None) for name in names], rows).csv()


# The tables of pairs and of datasets.


def pairs_caption(report: ReportView, pairs: list[MethodPair], unit: str) -> str:
    return _caption(
        report,
        f"On these datasets: the mean gain, in {unit}. On datasets like these: Wilcoxon's signed-rank test.",
        f"Each p-value has Holm's correction over {corrected_over(report, len(pairs))}." if len(pairs) > 1 else "",
    )


def _pairs(report: ReportView, pairs: list[MethodPair], unit: str, subject: str = "A against B.") -> Sheet:
    flagged = flagged_methods(report)

    def named(method: str) -> str:
        return method + (FLAG_MARK if method in flagged else "")

    def of_the_mean(name: str, title: str | None = None, shown: Callable[[float], str] | None = None) -> Heading:
        return Heading(f"mean_{name}", title, shown, lambda pair: getattr(pair.on_these_datasets, name, None))

    versus = Heading(None, "A against B", value=lambda pair: f"{named(pair.a)} vs {named(pair.b)}", is_key=True)
    if report.control:
        versus = Heading(None, f"{named(report.control)} against", value=lambda pair: named(pair.b), is_key=True)
        subject = subject.replace("A against B", f"{report.control} against each other method")
    return Sheet.of(
        f"{subject} {pairs_caption(report, pairs, unit)}",
        [
            versus,
            *(Heading(name, None) for name in ("a", "b", "wins", "ties", "losses")),
            of_the_mean("gain", "Gain", formats.points),
            *map(of_the_mean, ("standard_error", "degrees_of_freedom", "p_value")),
            of_the_mean("p_holm", "p", formats.p_value),
            of_the_mean("verdict", "On these"),
            Heading("p_value", None),
            Heading("p_holm", "p", formats.p_value),
            Heading("verdict", "Like these"),
        ],
        pairs,
    )


def _main_pairs(report: ReportView) -> Sheet:
    return _pairs(report, report.pairs, gain_unit_of(report.datasets))


def _proper_pairs(report: ReportView) -> Sheet | None:
    if report.proper is None or not report.proper.pairs:
        return None
    metric = METRICS[report.proper.metric]
    return _pairs(
        report, report.proper.pairs, gain_unit(metric), f"A against B, by {metric.label}: not the declared metric."
    )


def _datasets(report: ReportView) -> Sheet:
    scopes = [Heading(None, "Scores are on", value=lambda dataset: dataset.scope.replace("`", ""))]
    return Sheet.of(
        f"The datasets, all under protocol {report.protocol}, with the start of each file's SHA-256.",
        [
            Heading("name", "Dataset", is_key=True),
            Heading("rows", "Rows", "{:,}".format),
            Heading("n_features", "Features", "{:,}".format),
            Heading("validation", None),
            Heading(None, "Folds", value=lambda dataset: dataset.validation.replace("cross-validation", "CV")),
            *(scopes if report.datasets[0].scope else ()),
            Heading(None, "SHA-256", value=lambda dataset: dataset.sha256 and dataset.sha256[:10]),
            *(Heading(name, None) for name in ("id", "sha256", "protocol", "metric", "test", "credit")),
            *(Heading(name, None) for name in ("scope", "scope_warning")),
        ],
        report.datasets,
    )


def _sheet_as_latex(report: ReportView, name: str, sheet: Sheet | None) -> str | None:
    return replace(sheet, notes=_notes(report)).latex(_label(report, name)) if sheet else None


# Charts.


def _ranks_chart(report: ReportView) -> drawings.Drawing | None:
    ranked = [(name, rank) for name, rank in zip(report.methods, report.mean_ranks, strict=True) if rank is not None]
    best_first = dict(sorted(ranked, key=lambda entry: entry[1]))
    return drawings.rank_diagram(best_first, report.groups, flagged_methods(report), report.methods[-1])


def _times_chart(report: ReportView) -> drawings.Drawing | None:
    """Of the methods that have a score and a time to fit on every dataset."""
    gains = [
        [np.nan if score is None else METRICS[dataset.metric].gain(score, row[-1] or 0.0) for score in row]
        for dataset, row in zip(report.datasets, report.scores, strict=True)
    ]
    seconds = np.array(report.fit_seconds, float) + np.nan_to_num(np.array(report.predict_seconds, float))
    numbers = np.array([dataset.table for dataset in report.datasets])
    mean_gains, seconds = by_table(np.array(gains), numbers).mean(axis=0), by_table(seconds, numbers).T
    costs = [
        comparison.Cost(
            method, geometric_mean(np.maximum(spent, _SHORTEST_TIME)), float(gain), _machine(report, column)
        )
        for column, (method, gain, spent) in enumerate(zip(report.methods, mean_gains, seconds, strict=True))
        if np.isfinite(gain + spent).all()
    ]
    return partial(comparison.gain_against_time, costs, gain_unit_of(report.datasets)) if costs else None


CHARTS: dict[str, Callable[[ReportView], drawings.Drawing | None]] = {"ranks": _ranks_chart, "times": _times_chart}


def chart_captions(report: ReportView) -> dict[str, str]:
    """Of the charts that this report has."""
    subjects = {
        "ranks": "Mean ranks. A bar joins methods that Wilcoxon's test, with Holm's correction, cannot tell apart.",
        "times": "Score against time, for the methods that were timed on every dataset. Times from different machines "
        "can be compared only roughly.",
    }
    return {name: _caption(report, subjects[name]) for name, chart in CHARTS.items() if chart(report)}


# The citation, and the whole document.


def _citation_key(report: ReportView) -> str:
    return f"beatknn-{report.id[:8]}"


def _bibtex(report: ReportView, origin: str) -> str:
    def field(text: str) -> str:
        """BibTeX counts even escaped braces, and reads @ as the start of an entry."""
        return tables.escaped(re.sub("[{}]", " ", tables.transliterated(text)).replace("@", " at "), break_every=30)

    credits = "".join(f". {dataset.name}: {dataset.credit}" for dataset in report.datasets if dataset.credit)
    flags = ". Some scores are flagged as implausible" if flagged_methods(report) else ""
    fields = {
        "title": f"{{{field(report.title)}}}",
        "author": f"{{{field(report.owner or 'beatknn')}}}",
        "year": str(report.created_at.year),
        # The classic styles ignore `url`, and \url would need a package.
        "howpublished": rf"Report \texttt{{{report.id}}} at \texttt{{{field(origin)}}}",
        "url": quote(origin + links(report)["page"], safe=":/[]"),
        "note": field(f"Made by beatknn {report.version}, protocol {report.protocol}{flags}{credits}"),
    }
    return (
        f"@misc{{{_citation_key(report)},\n"
        + "".join(f"  {name} = {{{text}}},\n" for name, text in fields.items())
        + "}\n"
    )


def latex_document(report: ReportView) -> str:
    """It reads the other files, so it compiles in the archive's folder."""
    inputs = [name for name, write in TEXT_FILES.items() if name.endswith(".tex") and write(report, "")]
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
        rf"\section*{{\raggedright {tables.escaped(report.title)}}}",
        r"\suppressfloats[t]",
        *(rf"\input{{{name.removesuffix('.tex')}}}" for name in inputs),
    ]
    for name, caption in chart_captions(report).items():
        lines += [
            r"\begin{figure*}",
            rf"\includegraphics[width=\linewidth]{{{name}.pdf}}",
            rf"\caption{{{tables.escaped(caption)}}}",
            rf"\label{{fig:{_label(report, name)}}}",
            r"\end{figure*}",
        ]
    return "\n".join([*lines, r"\end{document}", ""])


TEXT_FILES: dict[str, Callable[[ReportView, str], str | None]] = {
    "methods.tex": lambda report, _: tables.paragraph(report.paragraph),
    "methods.txt": lambda report, _: report.paragraph + "\n",
    "table.tex": lambda report, _: _grid_as_latex(report, "scores", scores(report)),
    "table.csv": lambda report, _: _table_as_csv(report),
    "pairs.tex": lambda report, _: _sheet_as_latex(report, "pairs", _main_pairs(report)),
    "pairs.csv": lambda report, _: _main_pairs(report).csv(),
    "proper.tex": lambda report, _: _grid_as_latex(report, "proper", proper_scores(report)),
    "proper-pairs.tex": lambda report, _: _sheet_as_latex(report, "proper-pairs", _proper_pairs(report)),
    "times.tex": lambda report, _: _grid_as_latex(report, "times", times(report)),
    "entries.csv": lambda report, _: _entries_as_csv(report),
    "datasets.tex": lambda report, _: _datasets(report).latex(_label(report, "datasets")),
    "datasets.csv": lambda report, _: _datasets(report).csv(),
    "citation.bib": _bibtex,
}
"""Each is written from a report and the site's address. None if the report has nothing to put in it."""

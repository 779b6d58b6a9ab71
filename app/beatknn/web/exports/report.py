"""A report as files for a paper: its tables, its paragraph, its citation, and a whole LaTeX document."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from beatknn.metrics import METRICS
from beatknn.services.reports.findings import gain_unit_of
from beatknn.services.schemas.reports import ReportView
from beatknn.web.exports import drawings, tables
from beatknn.web.exports.sheets import FLAG_LEGEND, FLAG_MARK
from beatknn.web.exports.tables import Heading, Sheet
from beatknn.web.links import links
from beatknn.web.pages import formats

_MARKS = {"better": "▲", "worse": "▼"}
_SAME_SCORE = 1e-10


@dataclass(frozen=True)
class ScoreCell:
    text: str
    is_best: bool
    verdict: str | None
    """Against tuned k-NN on this dataset."""
    is_flagged: bool

    @property
    def marks(self) -> str:
        return _MARKS.get(self.verdict or "", "") + FLAG_MARK * self.is_flagged


def score_cells(report: ReportView) -> list[list[ScoreCell]]:
    """A row a dataset, and a column a method."""
    against_knn = [pair.by_dataset for pair in report.pairs if pair.b == report.methods[-1]]
    cells = []
    for row, (dataset, scores, attempts) in enumerate(
        zip(report.datasets, report.scores, report.attempts, strict=True)
    ):
        best = max(scores) if METRICS[dataset.metric].higher_is_better else min(scores)
        verdicts = [*(tests[row].verdict for tests in against_knn), None]
        texts = formats.aligned_scores(scores, dataset.metric)
        cells.append(
            [
                ScoreCell(text, abs(score - best) <= _SAME_SCORE * best, verdict, bool(attempt.flags))
                for text, score, verdict, attempt in zip(texts, scores, verdicts, attempts, strict=True)
            ]
        )
    return cells


def table_caption(report: ReportView) -> str:
    metrics = [METRICS[name] for name in dict.fromkeys(dataset.metric for dataset in report.datasets)]
    scores = "; ".join(f"{one.label}, {'higher' if one.higher_is_better else 'lower'} is better" for one in metrics)
    flagged = any(attempt.flags for row in report.attempts for attempt in row)
    return (
        f"{formats.sentence(scores)}. The best score on each dataset is in bold. ▲ and ▼ mark a method that is better "
        f"or worse than tuned k-NN on that dataset at the 5% level, not corrected.{f' {FLAG_LEGEND}' * flagged}"
    )


def flagged_methods(report: ReportView) -> set[str]:
    return {name for row in report.attempts for name, attempt in zip(report.methods, row, strict=True) if attempt.flags}


def rank_diagram(report: ReportView) -> drawings.Drawing:
    best_first = sorted(zip(report.methods, report.mean_ranks, strict=True), key=lambda entry: entry[1])
    return drawings.rank_diagram(dict(best_first), report.groups, flagged_methods(report))


def _table_as_latex(report: ReportView) -> str:
    cells, several_metrics = score_cells(report), len({dataset.metric for dataset in report.datasets}) > 1
    names = [one.name + f" ({METRICS[one.metric].label})" * several_metrics for one in report.datasets]
    columns = [tables.LatexColumn("Dataset", [*names, "Mean rank"], is_text=True, is_key=True)]
    for method, column, mean_rank in zip(report.methods, zip(*cells, strict=True), report.mean_ranks, strict=True):
        # The marks come first, so that the digits of a column stay under each other.
        texts = [(tables.Bold if cell.is_best else str)(cell.marks + cell.text) for cell in column]
        columns.append(tables.LatexColumn(method, [*texts, f"{mean_rank:.2f}"]))
    return tables.table(table_caption(report), columns, rule_above_last_row=True)


def _table_as_csv(report: ReportView) -> str:
    headings = [Heading(name, None) for name in ("dataset", "metric", *report.methods, "flagged")]
    rows = [
        (one.name, one.metric, *scores, "; ".join(m for m, a in zip(report.methods, attempts, strict=True) if a.flags))
        for one, scores, attempts in zip(report.datasets, report.scores, report.attempts, strict=True)
    ]
    return Sheet("", headings, rows).csv()


def _pairs(report: ReportView) -> Sheet:
    flagged = flagged_methods(report)

    def named(method: str) -> str:
        return method + FLAG_MARK * (method in flagged)

    def of_the_mean(name: str, title: str | None = None, shown: Callable[[float], str] | None = None) -> Heading:
        return Heading(f"mean_{name}", title, shown, lambda pair: getattr(pair.on_these_datasets, name, None))

    return Sheet.of(
        f"A against B. On these datasets: the mean gain, in {gain_unit_of(report.datasets)}. On datasets like these: "
        "Wilcoxon's signed-rank test. Each p-value has Holm's correction over the pairs in this table."
        + f" {FLAG_LEGEND}"
        * bool(flagged),
        [
            Heading(None, "A against B", value=lambda pair: f"{named(pair.a)} vs {named(pair.b)}", is_key=True),
            *(Heading(name, None) for name in ("a", "b", "wins", "ties", "losses")),
            of_the_mean("gain", "Gain", formats.points),
            *map(of_the_mean, ("standard_error", "degrees_of_freedom", "p_value")),
            of_the_mean("p_holm", "p", formats.p_value),
            of_the_mean("verdict", "On these"),
            Heading("p_value", None),
            Heading("p_holm", "p", formats.p_value),
            Heading("verdict", "Like these"),
        ],
        report.pairs,
    )


def _datasets(report: ReportView) -> Sheet:
    return Sheet.of(
        f"The datasets, all under protocol {report.protocol}, with the start of each file's SHA-256.",
        [
            Heading("name", "Dataset", is_key=True),
            Heading("rows", "Rows", "{:,}".format),
            Heading("n_features", "Features", "{:,}".format),
            Heading("validation", "Folds"),
            Heading(None, "SHA-256", value=lambda dataset: dataset.sha256 and dataset.sha256[:10]),
            *(Heading(name, None) for name in ("id", "sha256", "protocol", "metric", "test", "credit")),
        ],
        report.datasets,
    )


def _citation_key(report: ReportView) -> str:
    return f"beatknn-{report.id[:8]}"


def _bibtex(report: ReportView, origin: str) -> str:
    def field(text: str) -> str:
        """BibTeX counts even escaped braces, and reads @ as the start of an entry."""
        return tables.escaped(re.sub("[{}]", " ", tables.transliterated(text)).replace("@", " at "), break_every=30)

    credits = "".join(f". {dataset.name}: {dataset.credit}" for dataset in report.datasets if dataset.credit)
    flags = ". Some scores are flagged as implausible" * bool(flagged_methods(report))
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
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
        rf"\section*{{\raggedright {tables.escaped(report.title)}}}",
        r"\suppressfloats[t]",
        r"\input{methods}",
        *(rf"\input{{{name}}}" for name in ("table", "pairs", "datasets")),
        r"\begin{figure}",
        r"\includegraphics[width=\linewidth]{ranks}",
        r"\caption{Mean ranks. A bar joins methods that Wilcoxon's test, with Holm's correction, cannot tell apart.}",
        r"\end{figure}",
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


TEXT_FILES: dict[str, Callable[[ReportView, str], str]] = {
    "table.tex": lambda report, _: _table_as_latex(report),
    "table.csv": lambda report, _: _table_as_csv(report),
    "pairs.tex": lambda report, _: _pairs(report).latex(),
    "pairs.csv": lambda report, _: _pairs(report).csv(),
    "datasets.tex": lambda report, _: _datasets(report).latex(),
    "datasets.csv": lambda report, _: _datasets(report).csv(),
    "methods.tex": lambda report, _: tables.paragraph(report.paragraph),
    "methods.txt": lambda report, _: report.paragraph + "\n",
    "citation.bib": _bibtex,
}
"""Each is written from a report and the site's address."""

"""Tables 1-5 of Kordos, Blachnik and Strzempa, "Do We Need Whatever More than k-NN?", as data."""

import csv
import re
from importlib.resources import files
from typing import NamedTuple

PAPER = "Kordos, Blachnik and Strzempa, Do We Need Whatever More than k-NN?"

# What the tables' bracketed numbers stand for in the paper's list of references.
_CITED = {
    "[11]": "Kordos 2005",
    "[12]": "Grabczewski 2003",
    "[13]": "Jankowski 1999",
    "[14]": "Adamczak 2001",
    "[17]": "Ster and Dobnikar 1996",
    "[18]": "Zarndt 1995",
    "[19]": "Weiss and Kapouleas 1990",
    "[20]": "the GhostMiner product page",
    "[21]": "the dataset results page at www.is.umk.pl",
}
_KNN = re.compile(r"(\d+)-NN")
_VARIANT = re.compile(r"(SVM|incNet)\b.+")


class Published(NamedTuple):
    dataset: str
    method: str
    accuracy: float
    table: int
    cited: str

    @property
    def k(self) -> int | None:
        """None if the method is not k-NN."""
        found = _KNN.match(self.method)
        return int(found[1]) if found else None


class ReportedScore(NamedTuple):
    dataset: str
    """The stem of its file."""
    method: str
    score: float
    source: str


def published() -> list[Published]:
    text = files("beatknn.reproduce.kordos").joinpath("kordos-tables.csv").read_text(encoding="utf-8")
    return [
        Published(dataset, method, round(float(percent) / 100, 3), int(table), cited)
        for dataset, method, percent, table, cited in csv.reader(text.splitlines()[1:])
    ]


def reported_scores() -> list[ReportedScore]:
    """Every row of the tables. A method has one name on all datasets, and none of the reference methods'.

    What a name loses (the k, a kernel, a network's size) goes into the source. A row that a table prints
    twice, from two sources, becomes one.
    """
    cited: dict[Published, list[str]] = {}
    for row in published():
        cited.setdefault(row._replace(cited=""), []).extend([_CITED[row.cited]] if row.k is None else [])
    return [
        ReportedScore(
            row.dataset,
            _VARIANT.sub(r"\1", _KNN.sub("k-NN", row.method)) + " (published)",
            row.accuracy,
            f'{PAPER} Table {row.table}, "{row.method}", '
            + (f"quoting {' and '.join(sources)}" if sources else "their own experiment"),
        )
        for row, sources in cited.items()
    ]

"""The upload form's fields. The form is drawn from this table, and messages call an option by its label here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from beatknn.knn.protocols import PROTOCOLS
from beatknn.metrics import METRICS

Group = Literal["columns", "main", "reading", "splits", "sealing", "about", "work"]

FOLDED: dict[Group, tuple[str, str]] = {
    "reading": ("How to read the file", "Header, delimiter, missing values, sheet"),
    "splits": (
        "Folds and test rows",
        "10-fold cross-validation, unless you choose groups, time order or your own split",
    ),
    "sealing": ("A sealed test set", "For a benchmark or a class: entrants never see the test rows’ targets"),
    "about": ("Description and credit", "What the data is, its source and its licence"),
    "work": ("What is computed", "The protocol and the reference methods"),
}
"""The title and the contents of each group that is closed until it is wanted."""


@dataclass(frozen=True)
class UploadField:
    name: str
    group: Group
    label: str
    hint: str = ""
    placeholder: str = ""
    choices: Mapping[str, str] = field(default_factory=dict)
    """Each value's text. The empty value leaves the option at its default."""
    kind: Literal["text", "column", "number", "lines", "file", "moment"] = "text"
    previewed: bool = True
    """Whether a change can alter how the file is read, or whether it is accepted."""


_INFERRED = {"": "Inferred"}
_LIST = "Names or positions, with commas between."

UPLOAD_FIELDS = (
    UploadField("target", "columns", "Target column", "A name or a position.", "Declared, or the last", kind="column"),
    UploadField("ignore", "columns", "Columns to ignore", _LIST),
    UploadField("keep", "columns", "Columns to keep", "Even if they look like identifiers or dates."),
    UploadField("nominal", "columns", "Columns of categories", "Their numbers are codes, not amounts."),
    UploadField("name", "main", "Name", placeholder="The file’s", previewed=False),
    UploadField(
        "task", "main", "Task", choices=_INFERRED | {"classification": "Classification", "regression": "Regression"}
    ),
    UploadField(
        "metric",
        "main",
        "Metric",
        choices={"": "Accuracy, or RMSE"} | {name: metric.title for name, metric in METRICS.items()},
    ),
    UploadField("positive", "main", "Positive class", "For average precision.", "The rarer one"),
    UploadField("public", "main", "Seen by", choices={"": "You alone", "true": "Everyone"}, previewed=False),
    UploadField("header", "reading", "First row", choices=_INFERRED | {"true": "Names", "false": "Data"}),
    UploadField("skip_rows", "reading", "Lines above the header", placeholder="Inferred", kind="number"),
    UploadField("header_rows", "reading", "Lines of the header", placeholder="Inferred", kind="number"),
    UploadField("transpose", "reading", "Samples are", choices=_INFERRED | {"false": "Rows", "true": "Columns"}),
    UploadField("missing", "reading", "Markers of a missing value", "With commas between.", "Empty, ?, NA and others"),
    UploadField("delimiter", "reading", "Delimiter", "A sign, or a word such as tab.", "Inferred"),
    UploadField("decimal", "reading", "Decimal mark", choices=_INFERRED | {"point": "Point", "comma": "Comma"}),
    UploadField("encoding", "reading", "Encoding", "Such as utf-8 or cp1252.", "Inferred"),
    UploadField("sheet", "reading", "Sheet", "Of a workbook: a name or a position.", "Inferred"),
    UploadField("folds", "splits", "Folds", placeholder="10", kind="number"),
    UploadField("repeats", "splits", "Repeats", placeholder="1", kind="number"),
    UploadField("seed", "splits", "Seed", placeholder="0", kind="number"),
    UploadField("group_column", "splits", "Column of groups", "Rows of a group stay together.", kind="column"),
    UploadField("time_column", "splits", "Column of times", "Each fold is trained on earlier rows.", kind="column"),
    UploadField("fold_column", "splits", "Column of folds", "The values train and test give one split.", kind="column"),
    UploadField("test_file", "splits", "File of test rows", "With the same columns. It gives one split.", kind="file"),
    UploadField("splits", "splits", "File of folds", "OpenML’s split file, or a folds.csv from here.", kind="file"),
    UploadField(
        "sealed",
        "sealing",
        "Test rows’ targets",
        "Sealing needs a file of test rows, or a column of train and test.",
        choices={"": "Open", "true": "Sealed"},
    ),
    UploadField("closes_at", "sealing", "Closing time", "In UTC. Then a sealed board is final.", kind="moment"),
    UploadField("attempts_per_day", "sealing", "Attempts a day", "For each account.", "5", kind="number"),
    UploadField("public_share", "sealing", "Public share", "Of the sealed rows: scored until closing.", "30%"),
    UploadField("description", "about", "Description", kind="lines", previewed=False),
    UploadField("source", "about", "Source", "An address or a citation.", previewed=False),
    UploadField("licence", "about", "Licence", placeholder="Such as CC BY 4.0", previewed=False),
    UploadField(
        "protocol",
        "work",
        "Protocol",
        "An older one repeats older results exactly.",
        choices={"": f"The newest, {max(PROTOCOLS)}"} | {str(number): str(number) for number in sorted(PROTOCOLS)[:-1]},
    ),
    UploadField("tune", "work", "Tuning", choices={"": "Starts at once", "false": "Waits until you ask"}),
    UploadField(
        "references",
        "work",
        "Reference methods",
        "A forest, a linear model and others.",
        choices={"": "Run after tuning", "false": "Left out"},
        previewed=False,
    ),
)

"""The options of an upload, declared once. The API, the form, the commands, the client and the readers take them here.

To add one, add a field at the end of `UploadOptions`. Never reorder the fields: an upload is recognised by a hash of
its options in this order. Every command imports this file, so it imports nothing slow.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from beatknn.metrics import METRICS, MetricName
from beatknn.problem import MAX_FOLDS, MAX_REPEATS, Task

# Postgres refuses NUL, and no name needs a control character.
_ONE_LINE, _NO_NUL = r"^[^\x00-\x1f\x7f]*$", r"^[^\x00]*$"
_SUITE_NAME = r"^[A-Za-z0-9]([A-Za-z0-9 ._-]{0,62}[A-Za-z0-9])?$"
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120, pattern=_ONE_LINE)]
Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500, pattern=_ONE_LINE)]
Prose = Annotated[str, StringConstraints(max_length=2000, pattern=_NO_NUL)]
Columns = Annotated[str, StringConstraints(max_length=200_000, pattern=_NO_NUL)]
Description = Annotated[str, StringConstraints(strip_whitespace=True, max_length=20_000, pattern=_NO_NUL)]
SuiteName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=_SUITE_NAME)]
DailyAttempts = Annotated[int, Field(ge=1, le=1000)]
Entrants = Literal["invited", "anyone"]


def _in_utc(moment: datetime) -> datetime:
    if not 2000 <= moment.year < 9000:
        raise ValueError("give a date and time, such as 2027-03-01T17:00+01:00")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]

Group = Literal["columns", "main", "reading", "splits", "sealing", "about", "work"]
Use = Literal["reading", "scoring", "service"]
Choices = Mapping[str, str]

FOLDED_GROUPS: dict[Group, tuple[str, str]] = {
    "reading": ("How to read the file", "Header, delimiter, missing values, sheet"),
    "splits": (
        "Folds and test rows",
        "10 folds that follow the data, unless you choose groups, time order or your own split",
    ),
    "sealing": ("A sealed test set", "For a benchmark or a class: entrants never see the test rows’ targets"),
    "about": ("Description and credit", "What the data is, its source, its licence and its suite"),
    "work": ("What is computed", "The protocol and the reference methods"),
}
"""The title and the contents of each part of the form that is closed until it is wanted."""


@dataclass(frozen=True)
class About:
    """How an option is shown to people."""

    group: Group
    """The part of the form that holds it."""
    label: str
    hint: str = ""
    unset: str = ""
    """What happens if it is left out, in words."""
    use: Use = "reading"
    """Which commands take it: all that read a file, those that also tune, or only `upload`."""
    choices: Choices | Callable[[], Choices] | None = None
    """The text of each value that the form offers, beside `unset`."""
    control: Literal["text", "column", "number", "lines", "file", "moment"] = "text"
    previewed: bool = True
    """Whether it can alter how the file is read, or whether the file is accepted."""

    @property
    def help(self) -> str:
        """For the API's reference and the commands' help."""
        return " ".join(filter(None, [f"{self.label}.", self.hint, self.unset and f"Default: {self.unset}."]))

    @property
    def offered(self) -> Choices:
        """The form's list, if it has one. The empty value leaves the option out."""
        choices = self.choices() if callable(self.choices) else self.choices
        return {"": self.placeholder, **choices} if choices else {}

    @property
    def placeholder(self) -> str:
        return self.unset[:1].upper() + self.unset[1:]

    def __call__(self, schema: dict[str, Any]) -> None:
        """pydantic calls this while it writes the API's reference."""
        schema["description"] = self.help


def option(default: Any, about: About, **bounds: Any) -> Any:
    return Field(default, json_schema_extra=about, **bounds)


def described(*models: type[BaseModel]) -> dict[str, About]:
    """Each option of these models, by name."""
    fields = {name: field for model in models for name, field in model.model_fields.items()}
    return {name: about for name, field in fields.items() if isinstance(about := field.json_schema_extra, About)}


def _older_protocols() -> Choices:
    from beatknn.knn.protocols import PROTOCOLS

    return {str(number): str(number) for number in sorted(PROTOCOLS)[:-1]}


_INFERRED = "inferred"
_TASKS = {"classification": "Classification", "regression": "Regression"}
_METRICS = {name: metric.title for name, metric in METRICS.items()}


class UploadOptions(BaseModel):
    """What the user says about a file. docs/files.md explains the options."""

    # A misspelt option is refused: ignoring it would answer another question than the one asked.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, coerce_numbers_to_str=True)

    name: Name | None = option(None, About("main", "Name", unset="the file’s", use="scoring", previewed=False))
    target: Prose | None = option(
        None, About("columns", "Target column", "A name, or a position from 1.", _INFERRED, control="column")
    )
    task: Task | None = option(None, About("main", "Task", unset=_INFERRED, choices=_TASKS))
    metric: MetricName | None = option(
        None, About("main", "Metric", unset="suited to the target", use="scoring", choices=_METRICS)
    )
    positive: Prose | None = option(
        None, About("main", "Positive class", "For average precision.", "the rarer one", use="scoring")
    )
    ignore: Columns | None = option(
        None, About("columns", "Columns to ignore", "Names or positions, with commas between.")
    )
    keep: Columns | None = option(
        None, About("columns", "Columns to keep", "Even if they look like identifiers or dates.")
    )
    nominal: Columns | None = option(
        None, About("columns", "Columns of categories", "Their numbers are codes, not amounts.")
    )
    header: bool | None = option(
        None,
        About("reading", "First row", "Whether it holds names.", _INFERRED, choices={"true": "Names", "false": "Data"}),
    )
    skip_rows: int | None = option(
        None, About("reading", "Lines above the header", unset=_INFERRED, control="number"), ge=0, le=10**6
    )
    header_rows: int | None = option(
        None, About("reading", "Lines of the header", unset=_INFERRED, control="number"), ge=0, le=100
    )
    transpose: bool | None = option(
        None,
        About(
            "reading",
            "Samples are",
            "Columns, if the table is transposed.",
            _INFERRED,
            choices={"false": "Rows", "true": "Columns"},
        ),
    )
    sheet: Prose | None = option(None, About("reading", "Sheet", "Of a workbook: a name or a position.", _INFERRED))
    encoding: Prose | None = option(None, About("reading", "Encoding", "Such as utf-8 or cp1252.", _INFERRED))
    delimiter: Prose | None = option(None, About("reading", "Delimiter", "A sign, or a word such as tab.", _INFERRED))
    decimal: Prose | None = option(
        None, About("reading", "Decimal mark", unset=_INFERRED, choices={"point": "Point", "comma": "Comma"})
    )
    missing: Prose | None = option(
        None, About("reading", "Markers of a missing value", "With commas between.", "empty, ?, NA and others")
    )
    folds: int = option(10, About("splits", "Folds", unset="10", use="scoring", control="number"), ge=2, le=MAX_FOLDS)
    repeats: int = option(
        1, About("splits", "Repeats", unset="1", use="scoring", control="number"), ge=1, le=MAX_REPEATS
    )
    seed: int = option(0, About("splits", "Seed", unset="0", use="scoring", control="number"), ge=0, lt=2**53)
    fold_column: Prose | None = option(
        None, About("splits", "Column of folds", "The values train and test give one split.", control="column")
    )
    group_column: Prose | None = option(
        None,
        About(
            "splits", "Column of groups", "Rows of a group stay together. Two may name it.", "found", control="column"
        ),
    )
    time_column: Prose | None = option(
        None,
        About(
            "splits",
            "Column of times",
            "Each fold is trained on earlier rows. Parts of a date go as year,month.",
            "found",
            control="column",
        ),
    )
    protocol: int | None = option(
        None,
        About(
            "work", "Protocol", "An older one repeats older results exactly.", "the newest", "scoring", _older_protocols
        ),
        ge=1,
    )
    description: Description = option(
        "", About("about", "Description", use="service", control="lines", previewed=False)
    )
    source: Line = option("", About("about", "Source", "An address or a citation.", use="service", previewed=False))
    licence: Line = option("", About("about", "Licence", "Such as CC BY 4.0.", use="service", previewed=False))
    sealed: bool = option(
        False,
        About(
            "sealing",
            "Test rows’ targets",
            "Sealing hides them from all but you. It needs a file of test rows, or a column of train and test.",
            "open",
            "service",
            {"true": "Sealed"},
        ),
    )
    closes_at: Moment | None = option(
        None,
        About("sealing", "Closing time", "In UTC. Then a sealed board is final.", use="service", control="moment"),
    )
    attempts_per_day: DailyAttempts = option(
        5, About("sealing", "Attempts a day", "For each account.", "5", "service", control="number")
    )
    public_share: float = option(
        0.3, About("sealing", "Public share", "Of the sealed rows: scored until closing.", "30%", "service"), gt=0, lt=1
    )
    public: bool = option(
        False, About("main", "Seen by", "", "you alone", "service", {"true": "Everyone"}, previewed=False)
    )
    tune: bool = option(
        True, About("work", "Tuning", "", "starts at once", "service", {"false": "Waits until you ask"})
    )
    references: bool = option(
        True,
        About(
            "work",
            "Reference methods",
            "A forest, a linear model and others.",
            "run after tuning",
            "service",
            {"false": "Left out"},
            previewed=False,
        ),
    )
    entrants: Entrants = option(
        "invited",
        About(
            "sealing",
            "Who may enter",
            "Accounts are free, and one person with many can climb a sealed board.",
            "those you invite, by a link or a list",
            "service",
            {"anyone": "Anyone with an account"},
        ),
    )
    split: Literal["auto", "rows"] = option(
        "auto",
        About(
            "splits",
            "Folds follow",
            "Subjects and copies stay together, and a series is tested on later rows. Your own columns and files win.",
            "what the data shows",
            choices={"rows": "Nothing: deal the rows at random"},
        ),
    )
    suite: SuiteName | None = option(
        None, About("about", "Suite", "It joins this suite, which is made if need be.", use="service", previewed=False)
    )

    @property
    def has_header(self) -> bool | None:
        return self.header if self.header_rows is None else self.header_rows > 0


class FurtherFiles(BaseModel):
    """The files that may come with a dataset's own, to say which rows are tested."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    test_file: bytes | None = option(
        None,
        About(
            "splits", "File of test rows", "With the same columns. It gives one split.", use="scoring", control="file"
        ),
    )
    splits: bytes | None = option(
        None,
        About(
            "splits", "File of folds", "OpenML’s split file, or a folds.csv from here.", use="scoring", control="file"
        ),
    )

    def given(self) -> dict[str, bytes]:
        return {name: content for name, content in self if content is not None}

    @property
    def size(self) -> int:
        return sum(map(len, self.given().values()))


NO_FURTHER_FILES = FurtherFiles()
UPLOAD_FIELDS = described(UploadOptions, FurtherFiles)

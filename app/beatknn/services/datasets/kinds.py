"""The questions that every kind of dataset answers, with an ordinary dataset's answers.

What may this reader see? How is an attempt taken and scored? What can be done with the dataset? `sealed.SealedDataset`
gives other answers. Ask `datasets.kind_of(dataset)`, and never test which kind it is.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy.orm import Session

from beatknn.errors import InputError
from beatknn.metrics import Metric
from beatknn.options import UploadOptions
from beatknn.problem import Predictions
from beatknn.services import stored
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.schemas.datasets import DatasetChange, KindView
from beatknn.services.stored import LoadedDataset
from beatknn.spreadsheet import Column
from beatknn.store import blobs
from beatknn.store.documents import StoredReading, StoredRun
from beatknn.store.tables import Dataset, Evidence, Submission
from beatknn.table import Table

_RULES_OF_SEALING = {"closes_at", "attempts_per_day", "public_share", "entrants"}
NOT_SEALED = "This dataset is not sealed. Only an upload with `sealed=true` is."


@dataclass(frozen=True)
class StoredUpload:
    """What is to be stored of an upload."""

    data: LoadedDataset
    columns: dict[str, Any]
    """Of the dataset's row. They replace the usual ones."""
    further_blobs: dict[str, blobs.Packed]


class Outcome(Protocol):
    """What is to be stored of an entry that was judged."""

    @property
    def protocol(self) -> int: ...

    def write_to(self, submission: Submission) -> None: ...


@dataclass(frozen=True)
class AnswerKey:
    """The rows on which entries get their verdicts. It holds no features, so a helper process gets it quickly."""

    data: LoadedDataset

    def select(self, predictions: Predictions) -> Predictions:
        """An entry's predictions for the rows of `data`."""
        return predictions

    def baseline_result(self, result: StoredRun, predictions: Predictions) -> StoredRun:
        """The baseline's result, with its figures on the rows of `data`."""
        return result

    def outcome(self, judgement: Outcome, predictions: Predictions, baseline: Predictions) -> Outcome:
        """`judgement` is of the selected rows of these predictions."""
        return judgement


@dataclass(frozen=True)
class DatasetKind:
    """An ordinary dataset. Whoever can see it may read all of it, and may enter as often as they like."""

    dataset: Dataset

    # What may this reader see?

    @property
    def shares_rows(self) -> bool:
        """Whether a report may hold its targets, its predictions and its file's checksum."""
        return True

    def view_fields(self, session: Session, viewer: Viewer) -> dict[str, Any]:
        """The fields of `DatasetView` that depend on the kind."""
        return {"seal": None, "entrants": None, "kind": KindView()}

    @property
    def design_details(self) -> list[str]:
        """What a report adds to the words on its folds."""
        return []

    @property
    def report_notes(self) -> list[str]:
        """What the reader of a report with such a dataset should know."""
        return []

    def table_for(self, service: Service, viewer: Viewer) -> Table:
        """All rows, with NaN for each target that the viewer may not see."""
        return stored.load_data(service, self.dataset.id).table

    def further_fold_columns(self, service: Service, viewer: Viewer) -> list[Column]:
        """What else the viewer may know of each test row."""
        return []

    def check_predictions_readable(self, viewer: Viewer) -> None:
        """Refuses a viewer who may not download other people's predictions."""

    def load_scored(
        self, service: Service, *entry_ids: str, confidences: bool = True
    ) -> tuple[LoadedDataset, list[Predictions]]:
        """The rows that the board was scored on, and these entries' predictions, for figures that anyone may see."""
        dataset_id = self.dataset.id
        predictions = [stored.load_predictions(service, dataset_id, one, confidences=confidences) for one in entry_ids]
        return stored.load_data(service, dataset_id), predictions

    # How is an attempt taken and scored? Writers hold the dataset's lock.

    def check_entry(self, session: Session, viewer: Viewer, *, has_predictions: bool) -> None:
        """Refuses what the viewer may not send now."""

    def admit(self, session: Session, viewer: Viewer) -> None:
        """Is told of each new attempt, and refuses one that the viewer has no allowance for."""

    def evidence_of(self, viewer: Viewer) -> Evidence:
        """How far the viewer's predictions can be trusted."""
        return "scored"

    def answer_key(self, service: Service) -> AnswerKey:
        return AnswerKey(stored.load_data(service, self.dataset.id).without_features())

    @property
    def pools_seeds(self) -> bool:
        """Whether a method's attempts with one commit and several seeds are one entry."""
        return True

    def narrow_board(self, session: Session, account_id: str | None) -> None:
        """Takes attempts of this account off the board, after each method's latest has been put on it."""

    def board_notice(self, session: Session, submission: Submission) -> str | None:
        """What its author should know of which attempts stand, now that it is sent."""
        return None

    # What can be done with it?

    @staticmethod
    def prepare_upload(
        whole: LoadedDataset, reading: StoredReading, sha256: str, options: UploadOptions
    ) -> StoredUpload:
        """`whole`, `reading` and `sha256` are of all that was uploaded."""
        if rules := options.model_dump(include=_RULES_OF_SEALING, exclude_defaults=True):
            raise InputError(f"`{next(iter(rules))}` is for a sealed test set. Set `sealed=true`, or leave it out.")
        return StoredUpload(whole, {}, {})

    def change_rules(self, session: Session, change: DatasetChange) -> None:
        """Applies the part of a change that is about who may enter, and until when. The dataset is locked."""
        if change.rules:
            raise InputError(f"`{change.rules[0]}` is for sealed datasets. {NOT_SEALED}")

    def check_protocol_may_change(self) -> None:
        """Refuses to judge the board again under a newer protocol."""

    def check_may_copy(self) -> None:
        """Refuses to make another dataset of its rows."""

    def check_may_report(self, metric: Metric) -> None:
        """Refuses a report, or a comparison across datasets, on this metric."""

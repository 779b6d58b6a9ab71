"""Judges an entry of any board. On a sealed dataset this is the one use of the test targets."""

from dataclasses import dataclass, replace

from beatknn.compare.scores import evaluate, pooled_score
from beatknn.knn.protocols import PROTOCOLS
from beatknn.problem import Predictions
from beatknn.services import stored
from beatknn.services.context import Service
from beatknn.services.sealed.results import SealedJudgement
from beatknn.services.sealed.targets import SealedTargets, load_targets
from beatknn.services.stored import LoadedDataset
from beatknn.services.submissions.judging import FinishedBaseline, Judgement, baseline_entry, judge
from beatknn.store.tables import Dataset

EntryJudgement = Judgement | SealedJudgement


@dataclass(frozen=True)
class Scorer:
    """It holds no features and no connection, so it is cheap to send to a helper process."""

    data: LoadedDataset
    baseline: FinishedBaseline
    targets: SealedTargets | None

    @classmethod
    def of(cls, service: Service, dataset_id: str, baseline: FinishedBaseline) -> "Scorer":
        data = stored.load_data(service, dataset_id)
        targets = load_targets(service, dataset_id) if data.sealed else None
        return cls(data.without_features().for_entries(), baseline, targets)

    def judge(self, method: str, predictions: Predictions) -> EntryJudgement:
        if self.targets is None:
            return judge(self.data, method, predictions, self.baseline)
        data, baseline = self._private(self.targets)
        private = judge(data, method, self.targets.predictions_of("private", predictions), baseline)
        return self._with_public(self.targets, predictions, private)

    def baseline_entry(self) -> EntryJudgement:
        if self.targets is None:
            return baseline_entry(self.baseline)
        private = baseline_entry(self._private(self.targets)[1])
        return self._with_public(self.targets, self.baseline.predictions, private)

    def _private(self, targets: SealedTargets) -> tuple[LoadedDataset, FinishedBaseline]:
        """The run's own figures are of the training rows, so they are replaced by the private rows'."""
        data = targets.dataset_of("private", self.data)
        predictions = targets.predictions_of("private", self.baseline.predictions)
        test = PROTOCOLS[self.baseline.result.protocol].test
        scores = evaluate(data.problem, data.folds, predictions, data.metric, data.table.classes, test=test)
        figures = {name: getattr(scores, name) for name in ("score", "interval", "fold_scores", "details")}
        result = self.baseline.result.model_copy(update=figures)
        return data, replace(self.baseline, result=result, predictions=predictions)

    def _with_public(self, targets: SealedTargets, predictions: Predictions, private: Judgement) -> SealedJudgement:
        data = targets.dataset_of("public", self.data)
        score, baseline_score = (
            pooled_score(data.problem, data.folds, targets.predictions_of("public", each), data.metric)
            for each in (predictions, self.baseline.predictions)
        )
        return SealedJudgement(score, baseline_score, int(targets.public.sum()), private)


def load_scored(
    service: Service, dataset_id: str, *entry_ids: str, confidences: bool = True
) -> tuple[LoadedDataset, list[Predictions]]:
    """The rows that a board's entries were scored on, and those entries' predictions. Checks no access.

    Of a sealed dataset these are the private rows, and it is refused until its targets are revealed.
    """
    data = stored.load_data(service, dataset_id)
    if data.sealed:
        with service.db.read() as session:
            dataset = session.get(Dataset, dataset_id)
        if dataset and dataset.seal == "revealed":
            targets = load_targets(service, dataset_id)
            whole = (
                stored.load_unchecked_predictions(service, dataset_id, entry_id, confidences=confidences)
                for entry_id in entry_ids
            )
            private = [targets.predictions_of("private", predictions) for predictions in whole]
            return targets.dataset_of("private", data.for_entries()), private
    return data, [
        stored.load_predictions(service, dataset_id, entry_id, confidences=confidences) for entry_id in entry_ids
    ]

"""A split's test rows, predicted by its chosen setting and by its ensemble."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from beatknn.knn.grid import Setting
from beatknn.knn.search import Neighbours
from beatknn.knn.tuning import ensemble
from beatknn.knn.tuning.fold_data import TuningData
from beatknn.knn.tuning.plan import PredictionPiece
from beatknn.knn.voting.votes import VOTES
from beatknn.staged import Arrays, Tick


def predict(data: TuningData, piece: PredictionPiece, picks: Sequence[Setting], confident: bool, tick: Tick) -> Arrays:
    """Predict a piece's rows. `picks` are the chosen setting, then the ensemble's other members.

    The first axis of the values and confidences has the chosen setting, then the ensemble if there is one.
    """
    rows = np.flatnonzero(data.test_mask(piece.split))[piece.rows.start : piece.rows.stop]
    n_classes, averaged = data.problem.n_classes, len(picks) > 1
    values = np.zeros((1 + averaged, len(rows)))
    confidences = np.zeros((1 + averaged, len(rows), n_classes if confident or averaged else 0))
    members = sorted(Counter(picks).items(), key=lambda member: member[0].space)
    for done, (setting, count) in enumerate(members):
        if not done or setting.space != members[done - 1][0].space:
            predictor = data.predictor(setting.space, piece.split)
        vote = VOTES[setting.vote]
        k, seconds = max(setting.k, vote.reach), piece.seconds / len(members)
        answered = 0
        for block, found in data.neighbour_blocks([predictor], setting.space, setting.p, k, rows, seconds):
            lists = Neighbours(found.indices[0], found.distances[0])
            outcome = predictor.predict(vote, lists, setting.k, predictor.fold.values[rows[block]])
            if setting == picks[0]:
                values[0, block] = outcome.values
                if confidences.size:
                    confidences[0, block] = outcome.confidences
            if averaged and outcome.confidences is not None:
                confidences[1, block] += outcome.confidences * (count / len(picks))
            elif averaged:
                values[1, block] += outcome.values * (count / len(picks))
            answered += len(block)
            tick((done + answered / len(rows)) / len(members))
    if averaged and n_classes:
        values[1] = ensemble.winners(confidences[1], predictor.class_keys)
    return {
        "rows": data.order[rows].astype(np.int32),
        "values": values * data.unit,
        "confidences": np.minimum(confidences, 1.0) if confident else confidences[:, :, :0],
    }

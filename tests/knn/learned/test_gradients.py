"""The hand-derived gradients against finite differences, with the same code run in float64."""

from dataclasses import replace

import numpy as np
import pytest

from beatknn.knn.learned.additive import fit_additive
from beatknn.knn.learned.encoding import Located
from beatknn.knn.learned.guards import cell_labels
from beatknn.knn.learned.members import WEIGHTINGS, LeaveOneOutLoss, Voters
from beatknn.knn.learned.recipes import MemberRecipe
from beatknn.knn.learned.space import Layout, Start
from beatknn.knn.learned.votes import NO_BALLOTS, TrainingTargets
from tests.knn.learned.learning import sample_of
from tests.knn.problems import messy


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(("n_classes", "power"), [(2, 2), (3, 2), (0, 2), (0, 1)])
def test_every_parameter_s_gradient(weighting, n_classes, power):
    problem, random = messy(50, n_classes), np.random.default_rng(0)
    sample = sample_of(replace(problem, X=problem.X + ~problem.nominal * random.random(problem.X.shape)))
    sample = replace(sample, located=Located(sample.located.slots, sample.located.fractions.astype(np.float64)))
    additive, newer = fit_additive(sample, lambda: None), n_classes == 3 or power == 1
    layout = Layout(sample, additive.model, additive)
    y, ballots = cell_labels(np.arange(50) % 20, sample.y, n_classes, False) if newer else (sample.y, NO_BALLOTS)
    voters = Voters(TrainingTargets(y, n_classes, sample.prior, layout.references.expected, ballots), np.zeros(50, int))
    recipe = MemberRecipe(weighting, 9, 9, True, Start(mapped=True, maps_all=newer), caution=0.5)
    loss = LeaveOneOutLoss(layout, voters, recipe, power)
    parameters = {name: random.normal(size=shape) / 4 for name, (shape, _) in loss.priors.items()}
    rows = np.arange(20)
    neighbours = np.array([20 + random.permutation(30)[:9] for _ in rows], np.int32)
    neighbours[0, 4:] = neighbours[1] = -1

    def evaluate(parameters):
        loss.typical_error = None
        return loss(parameters, rows, neighbours)

    gradient = evaluate(parameters)[1]
    for name, values in parameters.items():
        step = random.normal(size=values.shape) * 1e-7
        up, down = (evaluate(parameters | {name: values + sign * step})[0] for sign in (1, -1))
        assert np.vdot(gradient[name], step) == pytest.approx((up - down) / 2, rel=1e-3, abs=1e-13), name

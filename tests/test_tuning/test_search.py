"""The pieces of the search by themselves: the rule for a gain, the line search and the blend."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import ttest_rel

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.tasks import BINARY, POISSON, REGRESSION
from fm_keras.solvers.objective import Objective, Penalty
from fm_keras.tuning.plan import Hyperparameters
from fm_keras.tuning.search import Trial, line_search
from fm_keras.tuning.validation import PRECISIONS, Validator, is_clear_gain


def labelled(targets, weights=None):
    """Rows without features."""
    entries = Entries(np.zeros(len(targets) + 1, int), [], [])
    return Examples(entries, targets, np.ones(len(targets)) if weights is None else weights)


def log_losses(y, logits):
    return -y * np.log(expit(logits)) - (1 - y) * np.log(expit(-logits))


def test_a_gain_is_clear_where_a_paired_t_test_finds_two_standard_errors():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        truth = rng.normal(size=1000)
        y = (rng.random(1000) < expit(truth)).astype(float)
        old, new = truth + rng.normal(0, 0.6, 1000), truth + rng.normal(0, 0.4, 1000)
        verdicts.append(is_clear_gain(BINARY, labelled(y), old, new))
        assert verdicts[-1] == (ttest_rel(log_losses(y, old), log_losses(y, new)).statistic > 2)
    assert 10 < sum(verdicts) < 90


@pytest.mark.parametrize(("rows", "is_clear"), [(100, False), (10_000, True)])
def test_a_steady_gain_must_also_be_worth_the_loss_of_three_rows(rows, is_clear):
    old = np.zeros(rows)
    assert is_clear_gain(BINARY, labelled(np.ones(rows)), old, old + 0.01) == is_clear


def test_rows_without_weight_show_no_gain():
    assert not is_clear_gain(BINARY, labelled(np.ones(50), np.zeros(50)), np.full(50, -3.0), np.full(50, 3.0))


def test_the_monitored_metric_decides_what_is_a_gain():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, 2000)
    rows = labelled(rng.random(2000) < expit(truth))
    noisy, miscalibrated = truth + rng.normal(0, 1, 2000), truth + 5
    assert is_clear_gain(BINARY, rows, noisy, miscalibrated, "auc")
    assert not is_clear_gain(BINARY, rows, noisy, miscalibrated, "loss")


def search(best_l2, best_rate, most_trials=30):
    """The line search's result from an l2 and a rate of 1, on a bowl around these two, and all that it tried."""
    first, tried = Hyperparameters(Penalty(l2=1.0), 1.0, None), []
    family = SimpleNamespace(first=first, steps=2 * [("l2", 3.0), ("learning_rate", 2.0)], most_trials=most_trials)

    def loss(trial):
        at = trial.hyperparameters
        return math.log(at.penalty.l2 / best_l2) ** 2 + math.log(at.learning_rate / best_rate) ** 2

    def try_each(candidates):
        for candidate in candidates:
            tried.append(candidate)
            yield Trial(candidate, [], [])

    best = line_search(family, try_each, lambda old, new: loss(new) < loss(old)).hyperparameters
    return (best.penalty.l2, best.learning_rate), tried


@pytest.mark.parametrize("best", [(27, 0.25), (1 / 9, 8), (1, 1)])
def test_the_line_search_walks_either_way_to_the_best_and_tries_nothing_twice(best):
    found, tried = search(*best)
    assert found == pytest.approx(best, rel=1e-3) and len(set(tried)) == len(tried)


@pytest.mark.parametrize("most_trials", [1, 4])
def test_the_line_search_ends_with_its_budget(most_trials):
    found, tried = search(3**10, 1, most_trials)
    assert len(tried) == most_trials and found == (3 ** (most_trials - 1), 1)


LOSSES_AND_LABELS = {
    BINARY: (log_losses, lambda rng, scores: rng.random(len(scores)) < expit(scores)),
    REGRESSION: (lambda y, scores: (y - scores) ** 2 / 2, lambda rng, scores: rng.normal(scores)),
    POISSON: (lambda y, scores: np.exp(scores) - y * scores, lambda rng, scores: rng.poisson(np.exp(scores))),
}


@pytest.mark.parametrize("task", LOSSES_AND_LABELS, ids=lambda task: task.link)
@pytest.mark.parametrize(("true_weight", "fixed"), [(0.6, {}), (0.6, {"intercept": 0.0}), (-0.6, {})])
def test_the_blend_is_the_most_probable_one_without_a_negative_weight(task, true_weight, fixed):
    rng, constant, (row_losses, draw) = np.random.default_rng(0), -0.3, LOSSES_AND_LABELS[task]
    linear, vectors = rng.normal(0, 0.5, (2, 1000))
    rows = labelled(draw(rng, constant + 0.2 + 0.7 * linear + true_weight * vectors), rng.uniform(0.5, 2, 1000))
    validator = Validator(rows, Objective(task), constant, "loss")
    validator.linear = constant + linear
    blended = validator.blend({"vectors": vectors}, fixed)

    def scores(weights):
        return constant + weights[0] + weights[1] * linear + weights[2] * vectors

    def negative_log_posterior(weights):
        prior = np.dot([PRECISIONS[name] for name in names], (weights - np.array([0, 1, 0])) ** 2) / 2
        return rows.weights @ row_losses(rows.targets, scores(weights)) + prior

    names, bounds = ["intercept", "linear", "vectors"], [(0, 0) if fixed else (None, None), (0, None), (0, None)]
    expected = minimize(negative_log_posterior, [0, 1, 0], bounds=bounds, tol=1e-12).x
    assert [blended.weights[name] for name in names] == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(blended.scores, scores(expected), atol=1e-3)
    assert (blended.weights["vectors"] == 0) == (true_weight < 0)

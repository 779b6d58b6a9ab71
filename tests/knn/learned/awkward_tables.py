"""Seeded tables that tempt a k-NN into silly answers. Each gives training rows, and new rows to judge it on."""

from dataclasses import replace

import numpy as np

from beatknn.problem import Problem


def _split(X, y, n_training, n_classes, times=None):
    whole = Problem(np.asarray(X, float), np.zeros(X.shape[1], bool), np.asarray(y, float), n_classes, times=times)
    return whole.take(np.arange(n_training)), whole.take(np.arange(n_training, len(y)))


def _outcome(random, signal, n_classes):
    noisy = signal + random.logistic(size=len(signal))
    return noisy > 0 if n_classes else noisy


def flags(random, n_classes):
    """Hundreds of rows at the same distance."""
    X = random.integers(0, 2, (3000, 2))
    return _split(X, _outcome(random, 0.3 + 0.8 * (X[:, 0] ^ X[:, 1]), n_classes), 1500, n_classes)


def repeated_rows(random, n_classes):
    """Each training row is there three times on average."""
    X = random.normal(size=(900, 3))
    training, new = _split(X, _outcome(random, 0.4 * X[:, 0], n_classes), 200, n_classes)
    return training.take(random.integers(0, 200, 600)), new


def repeated_answers(random, n_classes):
    """Answers from 1 to 5, and the whole table five times."""
    X = random.integers(1, 6, (800, 5))
    training, new = _split(X, _outcome(random, 0.3 * (X[:, 0] - 3), n_classes), 120, n_classes)
    return training.take(np.arange(600) % 120), new


def repeated_few(random, n_classes):
    """Only 15 records, each four times."""
    X = random.normal(size=(800, 4))
    training, new = _split(X, _outcome(random, 0.4 * X[:, 0], n_classes), 15, n_classes)
    return training.take(np.arange(60) % 15), new


def resampled_answers(random, n_classes):
    """So few answers that some rows would also agree by chance."""
    X = random.integers(1, 6, (800, 4))
    training, new = _split(X, _outcome(random, 0.3 * (X[:, 0] - 3), n_classes), 120, n_classes)
    return training.take(random.integers(0, 120, 480)), new


def _small_grid(random, n_classes, n_questions=3):
    """So few answers that most rows agree with others by chance."""
    X = random.integers(1, 6, (1200, n_questions))
    return _split(X, _outcome(random, 0.3 * (X[:, 0] - 3), n_classes), 100 * n_questions, n_classes)


def repeated_grid(random, n_classes):
    training, new = _small_grid(random, n_classes)
    return training.take(np.arange(1200) % 300), new


def resampled_grid(random, n_classes):
    training, new = _small_grid(random, n_classes)
    return training.take(random.integers(0, 300, 1200)), new


def resampled_pair(random, n_classes):
    """Only two questions, so 25 cells, which can show little of the copies."""
    training, new = _small_grid(random, n_classes, 2)
    return training.take(random.integers(0, 60, 240)), new


def _periods(random, n_classes, n_periods, timed_by_row):
    period = np.arange(100 * n_periods) // 100
    signal = 2 * random.normal(size=n_periods)[period]
    X = np.c_[period + random.normal(size=len(period)) / 20, random.normal(size=(len(period), 3))]
    X[:, 1] += random.normal(size=n_periods)[period]
    times = np.arange(len(period)) if timed_by_row else period
    return _split(X, _outcome(random, signal, n_classes), len(period) - 100, n_classes, times)


def periods(random, n_classes):
    """A few periods that each have their own level. The new rows are the next period."""
    return _periods(random, n_classes, random.integers(3, 7), timed_by_row=False)


def periods_by_day(random, n_classes):
    """The same, but the times do not show where a period ends."""
    return _periods(random, n_classes, random.integers(3, 7), timed_by_row=True)


def periods_with_signal(random, n_classes):
    """Up to ten periods of unequal length. One feature is the day, and another has the same effect in each period."""
    sizes = np.r_[random.integers(30, 120, random.integers(2, 10)), 150]
    level, days = np.repeat(2 * random.normal(size=len(sizes)), sizes), np.arange(sizes.sum())
    X = np.c_[days, random.normal(size=(len(days), 3))]
    return _split(X, _outcome(random, level + X[:, 1], n_classes), len(days) - 150, n_classes, days)


def _in_time(random, n_classes, feature, signal):
    X = np.c_[feature, random.normal(size=(len(feature), 3))]
    return _split(X, _outcome(random, signal, n_classes), 300, n_classes, np.arange(len(feature)))


def trend(random, n_classes):
    """No periods, so caution would be a loss: the target rises with the day."""
    days = np.arange(360)
    return _in_time(random, n_classes, days, (days - 150) / 25)


def seasons(random, n_classes):
    """Classes that change with the season look like periods, but the day of the year foretells them."""
    days = np.arange(360) % 90
    return _in_time(random, n_classes, days, 5 * np.sin(days / 90 * 2 * np.pi))


def noise(random, n_classes):
    X = random.normal(size=(800, 10))
    return _split(X, _outcome(random, np.zeros(800), n_classes), 150, n_classes)


def mostly_zero(random, _):
    X = random.normal(size=(600, 3))
    return _split(X, (X[:, 0] > 0.3) * (X[:, 1] > -0.3) * np.exp(3 + X[:, 2] + 0.3 * random.normal(size=600)), 250, 0)


def wild_target(random, _):
    """One rent was typed in cents."""
    X = random.normal(size=(600, 4))
    training, new = _split(X, 500 + 100 * X[:, 0] + 50 * X[:, 1] + random.normal(0, 15, 600), 250, 0)
    return replace(training, y=training.y * np.where(np.arange(250) == 5, 100, 1)), new


def long_tails(random, _):
    X = random.normal(size=(900, 4))
    return _split(X, 3 * X[:, 0] + 2 * X[:, 1] + random.standard_cauchy(900), 400, 0)


def luxury(random, _):
    """A few targets are huge for a reason, and so are not wild."""
    X = random.normal(size=(1000, 3))
    X[:, 2] = np.arange(1000) % 30 == 0
    return _split(X, (500 + 100 * X[:, 0] + random.normal(0, 15, 1000)) * (1 + 49 * X[:, 2]), 500, 0)


_RESAMPLED = repeated_rows, resampled_answers, resampled_grid, resampled_pair
REPEATED = repeated_answers, repeated_few, repeated_grid, *_RESAMPLED
PERIODS = periods, periods_by_day, periods_with_signal
_FOR_BOTH_TASKS = flags, *REPEATED, *PERIODS, trend, seasons, noise
AWKWARD = [
    *((make, metric) for make in _FOR_BOTH_TASKS for metric in ("log_loss", "rmse")),
    (mostly_zero, "rmse"),
    (wild_target, "rmse"),
    (wild_target, "mae"),
    (long_tails, "mae"),
    (luxury, "mae"),
]


def awkward_table(make, metric, seed):
    return make(np.random.default_rng(seed), 2 * (metric == "log_loss"))


def loss(metric, new, predicted):
    """`predicted` are numbers, or the probabilities of the second class."""
    if metric == "log_loss":
        return float(-np.log(np.where(new.y, predicted, 1 - predicted)).mean())
    return float(np.abs(predicted - new.y).mean() if metric == "mae" else np.sqrt(np.square(predicted - new.y).mean()))


def guess(metric, training):
    """The best constant. Each class counts for half a row more, so that neither is impossible."""
    if metric == "log_loss":
        return (training.y.sum() + 0.5) / (training.n_rows + 1)
    return np.median(training.y) if metric == "mae" else training.y.mean()

"""Methods across datasets: their ratings, mean ranks, and verdicts against k-NN."""

from collections import Counter
from typing import Any

import numpy as np
from sqlalchemy import bindparam, select

from beatknn.compare.across import NORMAL_HALF_WIDTH, gain_scale, mean_gain
from beatknn.compare.ranks import RankedMethod, UnrankedMethod, rank_methods
from beatknn.compare.ratings import BASELINE_RATING, rate
from beatknn.compare.wilcoxon import signed_rank_test, signed_rank_verdicts
from beatknn.metrics import METRICS
from beatknn.problem import Bools, Floats, Verdict
from beatknn.services.access import Viewer
from beatknn.services.context import Service
from beatknn.services.leaderboards.leaderboards import DatasetChoice
from beatknn.services.leaderboards.results import BoardDatasets, JudgedResults, board_datasets, judged_results
from beatknn.services.schemas.leaderboards import Standing, Standings, StandingsQuery
from beatknn.services.submissions.methods import BASELINE
from beatknn.store.tables import Method

_MOST_UNRANKED = 200
_LEAST_COVERAGE_FOR_A_PLACE = 0.5 - 1e-9
_BASELINE_INDEX = -1
_METHODS = select(Method.id, Method.name, Method.owner_id).where(Method.id.in_(bindparam("ids")))

Fields = dict[str, Any]


def standings(service: Service, viewer: Viewer, query: StandingsQuery, *, with_groups: bool = True) -> Standings:
    """A caller that draws no diagram saves time by leaving out its groups."""
    with service.db.read() as session:
        choice = DatasetChoice.of(session, viewer, query)
        datasets = board_datasets(session, choice)
        results = judged_results(session, choice, datasets)
    gains = dict(enumerate(results.gains_by_method()))
    ranking = rank_methods(gains, range(len(datasets.ids)), _BASELINE_INDEX, with_groups=with_groups)
    listed: list[RankedMethod[int] | UnrankedMethod[int]] = [*ranking.ranked, *ranking.unranked[:_MOST_UNRANKED]]
    shown = sorted(entry.method for entry in listed if entry.method != _BASELINE_INDEX)
    with service.db.read() as session:
        found = {row.id: row for row in session.execute(_METHODS, {"ids": [results.method_ids[m] for m in shown]})}
    methods = [found[results.method_ids[index]] for index in shown]

    fields = {_BASELINE_INDEX: _baseline_fields(datasets)}
    figures = _figures(datasets, results, shown, [method.owner_id for method in methods]) if shown else []
    for index, method, own in zip(shown, methods, figures, strict=True):
        evidence = "scored" if method.owner_id else "server"
        fields[index] = {
            "method": method.name,
            "method_id": method.id,
            "evidence": evidence,
            "is_baseline": False,
        } | own
    _give_places(list(fields.values()))
    lines = [Standing(**{"datasets": ranking.datasets} | vars(entry) | fields[entry.method]) for entry in listed]
    return Standings(
        suite=query.suite,
        datasets=ranking.datasets,
        tables=datasets.n_tables,
        protocol=datasets.protocol,
        datasets_by_protocol=datasets.by_protocol,
        entries=lines[: len(ranking.ranked)],
        unranked=lines[len(ranking.ranked) :],
        unranked_total=len(ranking.unranked),
        diagram=[fields[index]["method"] for index in ranking.diagram],
        groups=[[fields[index]["method"] for index in group] for group in ranking.groups],
        notes=ranking.notes + _notes(datasets),
    )


def _baseline_fields(datasets: BoardDatasets) -> Fields:
    return {
        "method": BASELINE,
        "method_id": None,
        "evidence": "server",
        "is_baseline": True,
        "rating": BASELINE_RATING,
        "rating_interval": (BASELINE_RATING, BASELINE_RATING),
        "has_place": True,
        "tables": datasets.n_tables,
        "mean_gains": {},
        **dict.fromkeys(("better", "worse", "flagged", "sealed"), 0),
        **dict.fromkeys(("on_these_datasets", "on_datasets_like_these")),
    }


def _figures(
    datasets: BoardDatasets, results: JudgedResults, shown: list[int], owners: list[str | None]
) -> list[Fields]:
    """The fields of `Standing` that the mean ranks do not give, for each of the methods `shown`."""
    gains, half_widths, flagged, better, worse = (
        results.matrix(values, shown, len(datasets.ids))
        for values in (results.gain, results.half_width, results.flagged, results.better, results.worse)
    )
    scales = np.array([gain_scale(METRICS[row.metric], row.score) for row in datasets.rows])
    table_gains, table_errors = datasets.by_table(gains), datasets.by_table(half_widths * scales / NORMAL_HALF_WIDTH)
    weights = _table_weights(datasets, gains, owners)
    ratings = rate(table_gains, weights)
    columns: Fields = {
        "rating": ratings.rating,
        "rating_interval": zip(ratings.low, ratings.high, strict=True),
        "has_place": (datasets.by_table(flagged) == 0) @ weights / weights.sum() >= _LEAST_COVERAGE_FOR_A_PLACE,
        "tables": np.count_nonzero(~np.isnan(table_gains), axis=1).tolist(),
        "better": np.nansum(better, axis=1).tolist(),
        "worse": np.nansum(worse, axis=1).tolist(),
        "flagged": np.nansum(flagged, axis=1).tolist(),
        "sealed": np.count_nonzero(~np.isnan(gains) & _sealed_from(datasets, owners), axis=1).tolist(),
        "mean_gains": _mean_gains(datasets, gains),
        "on_these_datasets": map(_verdict_of_the_mean, table_gains, table_errors),
        # The test leaves zeros out, and so the missing tables too.
        "on_datasets_like_these": signed_rank_verdicts(*signed_rank_test(np.nan_to_num(table_gains))),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _table_weights(datasets: BoardDatasets, gains: Floats, owners: list[str | None]) -> Floats:
    """A table weighs 1. But if nobody else has entered any of an account's n tables, they weigh √n in all, so that
    filling the site with tables that suit one's own method is of little use. A table is its first uploader's."""
    first_copies = np.unique(datasets.tables, return_index=True)[1]
    uploaders = np.array([row.owner_id for row in datasets.rows])[first_copies]
    entrants = np.array([owner or "" for owner in owners])[:, None]
    by_another = ~np.isnan(datasets.by_table(gains)) & (entrants != "") & (entrants != uploaders)
    trusted, counts = set(uploaders[by_another.any(axis=0)]), Counter(uploaders)
    return np.array([1.0 if uploader in trusted else counts[uploader] ** -0.5 for uploader in uploaders])


def _sealed_from(datasets: BoardDatasets, owners: list[str | None]) -> Bools:
    """For each method and dataset, whether the test targets were hidden from the method's owner."""
    keepers = np.array([row.owner_id if row.seal else "" for row in datasets.rows])
    entrants = np.array([owner or "" for owner in owners])[:, None]
    return np.asarray((keepers != "") & (entrants != "") & (entrants != keepers))


def _mean_gains(datasets: BoardDatasets, gains: Floats) -> list[dict[str, float]]:
    metrics = np.array([row.metric for row in datasets.rows])
    means: list[dict[str, float]] = [{} for _ in gains]
    for name in METRICS:
        of_metric = gains[:, metrics == name]
        counts = np.count_nonzero(~np.isnan(of_metric), axis=1)
        for method in np.flatnonzero(counts):
            means[method][name] = float(np.nansum(of_metric[method]) / counts[method])
    return means


def _verdict_of_the_mean(gains: Floats, errors: Floats) -> Verdict:
    tested = ~np.isnan(errors)
    return mean_gain(gains[tested], errors[tested]).verdict() if tested.any() else "inconclusive"


def _give_places(methods: list[Fields]) -> None:
    """Equal ratings share a place."""
    ascending = np.sort([-method["rating"] for method in methods if method["has_place"]])
    for method in methods:
        method["place"] = int(ascending.searchsorted(-method["rating"])) + 1 if method.pop("has_place") else None


def _notes(datasets: BoardDatasets) -> list[str]:
    notes = []
    if copies := len(datasets.ids) - datasets.n_tables:
        notes.append(
            f"Copies of another dataset's table: {copies:,}. Ratings count a table once; mean ranks count every copy."
        )
    if others := sum(datasets.by_protocol.values()) - len(datasets.ids):
        notes.append(
            f"This board is protocol {datasets.protocol}'s. Datasets of another protocol, here {others:,}, have "
            "another baseline, and a board of their own."
        )
    return notes

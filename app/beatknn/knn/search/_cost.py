"""Rough times on one core, from the shape alone."""

from beatknn.knn.search._powers import ANY_OTHER, FORMULAS


def scan_seconds(n_references: int, n_features: int, p: float) -> float:
    """To collect one query's candidates, if the data fills its dimensions."""
    unpruned = min(n_references, 400 * 1.55 ** min(n_features, 40))
    return 2e-6 + unpruned * (n_features + 4) * 2.5e-11 * FORMULAS.get(p, ANY_OTHER).cost


def exact_seconds(n_features: int, shares_terms: bool) -> float:
    """For one distance in one view."""
    return 4e-9 + n_features * (1e-10 if shares_terms else 8e-10)


def search_seconds(n_references: int, n_queries: int, n_features: int, p: float, n_views: int = 1) -> float:
    """To build a search and find about 50 neighbours of each query in each view."""
    build = 1e-3 + n_references * (2e-7 + n_features * 3e-8 + n_views * 3e-9)
    ranking = min(n_references, 80) * (exact_seconds(n_features, False) + n_views * exact_seconds(n_features, True))
    return build + n_queries * (scan_seconds(n_references, n_features, p) + ranking)

"""Lorena's neighbourhood measures: N1 to N4, T1 and LSC."""

import numpy as np

from beatknn.complexity.measures.lorena.geometry import Geometry
from beatknn.complexity.measures.lorena.kernels import FARTHEST, RANK_BITS, RANK_MASK, grow_spanning_tree
from beatknn.complexity.measures.lorena.pairs import draw_between
from beatknn.complexity.measures.undefined import ratio
from beatknn.problem import Floats

# In units of a key's distance: spheres that touch from inside must not be parted by rounding.
_TOUCHING = 64


def borderline_share(space: Geometry) -> float:
    """N1: the share of rows that the minimum spanning tree joins to another class."""
    n_features, n_rows = space.columns.shape
    ranks, parents = space.ranks.copy(), np.zeros(n_rows, np.int64)
    best, root = np.full(n_rows, FARTHEST), int(ranks.argmin())
    grow_spanning_tree(space.columns.copy(), ranks, best, parents, np.empty(n_features), np.empty(n_rows), root)
    edges = np.array([ranks[:-1], parents[:-1]])
    ends = space.label_of_rank[edges]
    return len(np.unique(edges[:, ends[0] != ends[1]])) / space.n_rows


def intra_extra_ratio(space: Geometry) -> float:
    """N2 = r / (1 + r), where r = Σ d(x, nearest of its class) / Σ d(x, nearest of another class)."""
    paired = space.friend < FARTHEST
    intra, extra = ((keys[paired] >> RANK_BITS).sum() for keys in (space.friend, space.enemy))
    return ratio(intra, intra + extra, "Every row is alone in its class, or has a twin in its own and another.")


def nearest_neighbour_error(space: Geometry) -> float:
    """N3: the leave-one-out error of 1-NN."""
    return float(np.mean(space.enemy < space.friend))


def nearest_neighbour_nonlinearity(space: Geometry) -> float:
    """N4: the error of 1-NN on points drawn between two rows of one class."""
    drawn = []
    for own in space.classes:
        points = space.points[own]
        start, end, along = draw_between(len(points), space.random)
        # A nominal value comes whole from the nearer end.
        steps = np.where(space.nominal, np.rint(along[:, None]), along[:, None])
        drawn.append(points[start] + steps * (points[end] - points[start]))
    nearest = [keys.min(axis=1) for _, keys in space.keys(np.vstack(drawn), slice(0, space.n_rows))]
    return float(np.mean(space.label_of_rank[np.concatenate(nearest) & RANK_MASK] != space.labels))


def covering_spheres(space: Geometry) -> float:
    """T1: the share of the rows' spheres that lie inside no larger sphere of their class."""
    radii, kept = _radii(space), 0
    for own in space.classes:
        radius = radii[own]
        # Of identical spheres, the first stands for all.
        standing = np.argsort(np.argsort(-radius, kind="stable"))
        for block, keys in space.keys(space.points[own], own):
            inside = (keys >> RANK_BITS) - radius <= (_TOUCHING - radius[block])[:, None]
            kept += int(np.sum(~(inside & (standing < standing[block, None])).any(axis=1)))
    return kept / space.n_rows


def _radii(space: Geometry) -> Floats:
    """Each sphere grows until it meets that of its nearest enemy; mutual enemies meet half way."""
    enemy = np.argsort(space.ranks)[space.enemy & RANK_MASK]
    distance = (space.enemy >> RANK_BITS).astype(np.float64)
    radii = np.where(enemy[enemy] == np.arange(space.n_rows), distance / 2, np.nan)
    # Ties go to the lower rank, so every chain of nearest enemies ends in a mutual pair.
    while (waiting := np.flatnonzero(np.isnan(radii))).size:
        radii[waiting] = distance[waiting] - radii[enemy[waiting]]
    return radii


def local_set_cardinality(space: Geometry) -> float:
    """LSC = 1 − Σ |rows nearer to x than its nearest enemy| / n²."""
    return 1 - int(space.local_set.sum()) / space.n_rows**2

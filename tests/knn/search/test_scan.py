"""Small searches, which measure whole tiles of rows, against the tree."""

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.knn.search import Index, PointIndex


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("n_rows", "k"), [(1, 3), (32, 32), (70, 5), (70, 90), (300, 31), (3000, 1), (3000, 200)])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_small_search_finds_what_the_tree_finds(n_rows, k, p, grouped):
    random = np.random.default_rng(n_rows)
    references, queries = (random.normal(size=(n, 7)).astype(np.float32) for n in (n_rows, 20))
    references[::2], queries[::2] = references[::2].round(), queries[::2].round()  # ties
    theirs, own = (random.integers(0, 4, n) if grouped else None for n in (n_rows, 20))
    found = PointIndex(references, k, p, theirs).nearest(queries, own)
    np.testing.assert_equal(tuple(found), tuple(Index(references, k, p, groups=theirs).nearest(queries, own)))


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("scale", [1e-42, 1e-22, 1, 1e19, 5e37])
def test_tiles_are_passed_over_only_if_surely_too_far(scale, p):
    """On a lattice, many rows tie with the last neighbour. The scales underflow and overflow in float32."""
    references = (np.random.default_rng(0).integers(-6, 7, (3000, 3)) * scale).astype(np.float32)
    found = PointIndex(references, 40, p).nearest(references[:20])
    np.testing.assert_equal(tuple(found), tuple(Index(references, 40, p).nearest(references[:20])))


def test_a_small_search_refuses_numbers_that_are_not_finite():
    sound, broken = np.ones((3, 2), np.float32), np.full((3, 2), np.nan, np.float32)
    for references, queries in ((sound, broken), (broken, sound)):
        with pytest.raises(InputError, match="finite"):
            PointIndex(references, 1, 2).nearest(queries)

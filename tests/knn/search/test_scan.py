"""Small searches, which measure every pair, against the tree."""

import numpy as np
import pytest

from beatknn.errors import InputError
from beatknn.knn.search import Index, PointIndex


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("n_rows", "k"), [(1, 3), (32, 32), (70, 5), (70, 90), (300, 31)])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_small_search_finds_what_the_tree_finds(n_rows, k, p, grouped):
    random = np.random.default_rng(n_rows)
    references, queries = (random.normal(size=(n, 7)).astype(np.float32) for n in (n_rows, 20))
    references[::2], queries[::2] = references[::2].round(), queries[::2].round()  # ties
    theirs, own = (random.integers(0, 4, n) if grouped else None for n in (n_rows, 20))
    found = PointIndex(references, k, p, theirs).nearest(queries, own)
    np.testing.assert_equal(tuple(found), tuple(Index(references, k, p, groups=theirs).nearest(queries, own)))


def test_a_small_search_refuses_numbers_that_are_not_finite():
    sound, broken = np.ones((3, 2), np.float32), np.full((3, 2), np.nan, np.float32)
    for references, queries in ((sound, broken), (broken, sound)):
        with pytest.raises(InputError, match="finite"):
            PointIndex(references, 1, 2).nearest(queries)

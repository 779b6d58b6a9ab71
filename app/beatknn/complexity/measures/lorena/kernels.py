"""Compiled loops over pairs of rows.

A Gower distance is kept as an integer key: the distance in units of 2⁻⁴⁰, then the row's rank in the
low bits. Rounding keeps the order of summation from deciding a tie, and the least key is the nearest
row with ties going to the lower rank.
"""

import numpy as np
from numpy.typing import NDArray

from beatknn.jit import kernel
from beatknn.problem import Floats, Ints

UNITS = 2**40
RANK_BITS = 16
RANK_MASK = 2**RANK_BITS - 1
FARTHEST = 2**62


@kernel()
def _sum_gaps(columns: Floats, point: Floats, start: int | np.int64, sums: Floats) -> None:
    """Σ min(|x − y|, 1): numbers are scaled to a range of 1, and nominal codes differ by at least 1."""
    count, n_features = len(sums), len(point)
    for row in range(count):
        sums[row] = 0.0
    # Four features a pass, to load and store the sums less often.
    for first in range(0, n_features - 3, 4):
        a, b, c, d = point[first], point[first + 1], point[first + 2], point[first + 3]
        at_a, at_b = columns[first][start:], columns[first + 1][start:]
        at_c, at_d = columns[first + 2][start:], columns[first + 3][start:]
        for row in range(count):
            sums[row] += (min(abs(at_a[row] - a), 1.0) + min(abs(at_b[row] - b), 1.0)) + (
                min(abs(at_c[row] - c), 1.0) + min(abs(at_d[row] - d), 1.0)
            )
    for feature in range(n_features - n_features % 4, n_features):
        a, at_a = point[feature], columns[feature][start:]
        for row in range(count):
            sums[row] += min(abs(at_a[row] - a), 1.0)


@kernel()
def fill_keys(columns: Floats, ranks: Ints, points: Floats, start: int, keys: Ints, sums: Floats) -> None:
    """keys[i, j] for point i and row start + j. `sums` is scratch space, whose length sets the tile."""
    scale = UNITS / len(columns)
    for offset in range(0, keys.shape[1], len(sums)):
        tile = sums[: keys.shape[1] - offset]
        tile_ranks = ranks[start + offset :]
        for point in range(len(points)):
            _sum_gaps(columns, points[point], start + offset, tile)
            out = keys[point][offset:]
            for row in range(len(tile)):
                out[row] = (np.int64(tile[row] * scale + 0.5) << RANK_BITS) | tile_ranks[row]


@kernel()
def grow_spanning_tree(
    columns: Floats, ranks: Ints, best: Ints, parents: Ints, point: Floats, sums: Floats, joined: int
) -> None:
    """Prim's algorithm from position `joined`. Afterwards ranks[i] hangs from parents[i], for i < n − 1.

    Rows that join the tree are swapped to the end of every array, so each pass is contiguous.
    """
    scale = UNITS / len(columns)
    for last in range(len(ranks) - 1, 0, -1):
        for feature in range(len(columns)):
            point[feature] = columns[feature, joined]
            columns[feature, joined] = columns[feature, last]
        ranks[joined], ranks[last] = ranks[last], ranks[joined]
        parents[joined], parents[last] = parents[last], parents[joined]
        best[joined] = best[last]
        _sum_gaps(columns, point, np.int64(0), sums[:last])
        newest, least = ranks[last], FARTHEST
        for row in range(last):
            key = (np.int64(sums[row] * scale + 0.5) << RANK_BITS) | ranks[row]
            parents[row] = newest if key < best[row] else parents[row]
            best[row] = min(key, best[row])
            least = min(least, best[row])
        joined = 0
        while best[joined] != least:
            joined += 1


@kernel()
def count_closed_pairs(links: NDArray[np.uint64], closed: Ints) -> None:
    """Add to each row twice the number of links among its neighbours. `links` has one bit a pair."""
    for row in range(len(links)):
        mine = links[row]
        for other in range(row):
            if (mine[other >> 6] >> np.uint64(other & 63)) & np.uint64(1):
                theirs, common = links[other], 0
                for word in range(len(mine)):
                    # The compiler turns this count of set bits into one instruction.
                    x = mine[word] & theirs[word]
                    x -= (x >> np.uint64(1)) & np.uint64(0x5555555555555555)
                    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
                    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
                    common += int(np.int64((x * np.uint64(0x0101010101010101)) >> np.uint64(56)))
                closed[row] += common
                closed[other] += common


@kernel()
def add_neighbour_sums(octets: NDArray[np.uint8], vector: Floats, table: Floats, sums: Floats) -> None:
    """sums += A·vector. octets[b, i] holds row i's links to rows 8b to 8b + 7; `table` is 256 zeros."""
    for octet in range((len(vector) + 7) // 8):
        for bit in range(min(8, len(vector) - 8 * octet)):
            for lower in range(1 << bit):
                table[(1 << bit) + lower] = table[lower] + vector[8 * octet + bit]
        patterns = octets[octet]
        for row in range(len(sums)):
            sums[row] += table[patterns[row]]

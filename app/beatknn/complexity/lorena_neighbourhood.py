"""Lorena's measures of neighbourhoods and of the network of near rows, under Gower's distance.

A Gower distance is kept as an integer key: the distance in units of 2⁻⁴⁰, then the row's rank in the
low bits. Rounding keeps the order of summation from deciding a tie, and the least key is the nearest
row with ties going to the lower rank. Rows of one subject, copies, and rows of one block of time are put further apart
than any others can be, so that they are not each other's neighbours.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from beatknn.complexity.data import PreparedData, UndefinedError, blocks, class_members, ratio
from beatknn.complexity.lorena_features import ALL_CONSTANT, draw_between
from beatknn.jit import kernel
from beatknn.problem import Floats, Ints

UNITS = 2**40
RANK_BITS = 16
RANK_MASK = 2**RANK_BITS - 1
FARTHEST = 2**62
APART = 2 * UNITS << RANK_BITS
"""Added to the key of two rows of one group. Gower's distance itself is at most 1."""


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
    columns: Floats, ranks: Ints, groups: Ints, best: Ints, parents: Ints, point: Floats, sums: Floats, joined: int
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
        groups[joined], groups[last] = groups[last], groups[joined]
        parents[joined], parents[last] = parents[last], parents[joined]
        best[joined] = best[last]
        _sum_gaps(columns, point, np.int64(0), sums[:last])
        newest, group, least = ranks[last], groups[last], FARTHEST
        for row in range(last):
            key = (np.int64(sums[row] * scale + 0.5) << RANK_BITS) | ranks[row]
            key += APART * (groups[row] == group)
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


EPSILON = 0.15
"""The network links two rows of one class that are nearer than this."""

_KEY_CELLS = 200_000
_TILE = 1024


class Geometry:
    """Gower distances between all pairs of rows, computed a block at a time.

    Rows are sorted by class. `ranks` keeps their row rank, which decides ties.
    """

    def __init__(self, data: PreparedData, rows: Ints) -> None:
        members = class_members(data.labels[rows])
        self.ranks = np.concatenate(members)
        self.n_rows = len(rows)
        self.labels = data.labels[rows][self.ranks]
        self.label_of_rank = data.labels[rows]
        self.groups, self._has_groups = data.groups[rows][self.ranks], data.left_out != "row"
        ends = np.cumsum([len(own) for own in members]).tolist()
        self.classes = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.random = data.random(purpose=1)

        # The ranges are those of all rows: a sample's are narrower, and would stretch every distance.
        low, span = data.raw.min(axis=0), np.ptp(data.raw, axis=0)
        varies = span > 0
        if not varies.any():
            raise UndefinedError(ALL_CONSTANT)
        self.nominal = data.nominal[varies]
        shifted = (data.raw[rows[self.ranks]] - low).compress(varies, axis=1)
        self.points = shifted / np.where(self.nominal, 1.0, span[varies])
        self.columns = np.ascontiguousarray(self.points.T)

        self.friend, self.enemy, self.local_set = np.empty((3, self.n_rows), np.int64)
        """The keys of the nearest row of the same and of another class; the rows nearer than the latter."""
        self.links: list[NDArray[np.uint8]] = [self._scan(own) for own in self.classes]
        """For each class, its network as one bit a pair, padded to whole 64-bit words."""

    def keys(self, points: Floats, among: slice) -> Iterator[tuple[slice, Ints]]:
        """Yield blocks of the points with their distances to the rows `among`, as integer keys."""
        count, sums = among.stop - among.start, np.empty(_TILE)
        for block in blocks(len(points), count, _KEY_CELLS):
            keys = np.empty((block.stop - block.start, count), np.int64)
            fill_keys(self.columns, self.ranks, points[block], among.start, keys, sums)
            yield block, keys

    def keys_of_rows(self, own: slice, among: slice) -> Iterator[tuple[slice, Ints]]:
        """`keys` from the rows `own`, with the other rows of their groups put apart. `among` must hold them."""
        for block, keys in self.keys(self.points[own], among):
            if self._has_groups:
                rows = np.arange(block.start, block.stop) + own.start
                together = self.groups[rows, None] == self.groups[among]
                together[np.arange(len(rows)), rows - among.start] = False
                keys[together] += APART
            yield block, keys

    def _scan(self, own: slice) -> NDArray[np.uint8]:
        size = own.stop - own.start
        links = np.zeros((size, (size + 63) // 64 * 8), np.uint8)
        for block, keys in self.keys_of_rows(own, slice(0, self.n_rows)):
            rows = np.arange(block.start, block.stop) + own.start
            sides = (keys[:, : own.start], keys[:, own.stop :])
            self.enemy[rows] = enemy = np.min([side.min(axis=1, initial=FARTHEST) for side in sides], axis=0)
            nearer = np.packbits(keys[:, own] < (enemy & ~RANK_MASK)[:, None], axis=1)
            self.local_set[rows] = np.bitwise_count(nearer).sum(axis=1)
            keys[np.arange(len(rows)), rows] = FARTHEST
            self.friend[rows] = keys[:, own].min(axis=1)
            linked = np.packbits(keys[:, own] < round(EPSILON * UNITS) << RANK_BITS, axis=1, bitorder="little")
            links[block, : linked.shape[1]] = linked
        return links


# In units of a key's distance: spheres that touch from inside must not be parted by rounding.
_TOUCHING = 64


def borderline_share(space: Geometry) -> float:
    """N1: the share of rows that the minimum spanning tree joins to another class."""
    n_features, n_rows = space.columns.shape
    ranks, parents = space.ranks.copy(), np.zeros(n_rows, np.int64)
    best, root = np.full(n_rows, FARTHEST), int(ranks.argmin())
    columns, groups = space.columns.copy(), space.groups.copy()
    grow_spanning_tree(columns, ranks, groups, best, parents, np.empty(n_features), np.empty(n_rows), root)
    edges = np.array([ranks[:-1], parents[:-1]])
    ends = space.label_of_rank[edges]
    return len(np.unique(edges[:, ends[0] != ends[1]])) / space.n_rows


def intra_extra_ratio(space: Geometry) -> float:
    """N2 = r / (1 + r), where r = Σ d(x, nearest of its class) / Σ d(x, nearest of another class)."""
    paired = (space.friend < APART) & (space.enemy < APART)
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
        for block, keys in space.keys_of_rows(own, own):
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


_MOST_STEPS = 300


def _degrees(space: Geometry) -> Ints:
    return np.concatenate([np.bitwise_count(links).sum(axis=1, dtype=np.int64) for links in space.links])


def sparseness(space: Geometry) -> float:
    """Density = 1 − 2|E| / (n(n − 1)), where pairs within a group do not count."""
    pairs = space.n_rows**2 - int(np.sum(np.bincount(space.groups) ** 2))
    return 1 - ratio(int(_degrees(space).sum()), pairs, "The sample that it is estimated from has a single group.")


def clustering(space: Geometry) -> float:
    """ClsCoef = 1 − the mean share of a row's pairs of neighbours that are linked, 0 if it has no pair."""
    closed, degrees = np.zeros(space.n_rows, np.int64), _degrees(space)
    for own, links in zip(space.classes, space.links, strict=True):
        count_closed_pairs(links.view(np.uint64), closed[own])
    return 1 - float(np.mean(closed / np.maximum(degrees * (degrees - 1), 1)))


def hubs(space: Geometry) -> float:
    """Hubs = 1 − the mean hub score: the principal eigenvector of AᵀA, with its largest entry 1."""
    if not _degrees(space).any():
        return 1.0
    octets = [np.ascontiguousarray(links.T) for links in space.links]

    def spread(vector: Floats) -> Floats:
        sums = np.zeros(space.n_rows)
        for own, links in zip(space.classes, octets, strict=True):
            add_neighbour_sums(links, vector[own], np.zeros(256), sums[own])
        return sums

    scores = np.abs(_principal(lambda vector: spread(spread(vector)), space.n_rows))
    return float(np.mean(1 - scores / scores.max()))


def _principal(multiply: Callable[[Floats], Floats], size: int) -> Floats:
    """Where power iteration from all ones would end, by Lanczos's method.

    Equal components share the top eigenvalue. ARPACK then restarts at random and returns any mix of them.
    """
    basis = np.empty((min(_MOST_STEPS, size) + 1, size))
    basis[0] = size**-0.5
    projected = np.zeros((len(basis), len(basis)))
    for step in range(1, len(basis)):
        known, vector = basis[:step], multiply(basis[step - 1])
        projected[step - 1, :step] = known @ vector
        for _ in range(2):  # The second pass removes what rounding left of the first.
            vector -= (known @ vector) @ known
        values, vectors = np.linalg.eigh(projected[:step, :step])
        rest = np.linalg.norm(vector)
        if rest * abs(vectors[-1, -1]) <= 1e-10 * values[-1]:
            break
        basis[step] = vector / rest
    return np.asarray(vectors[:, -1] @ known)

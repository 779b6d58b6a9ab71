"""A neighbour as one integer: its rounded distance above its row, so that integer order is neighbour order."""

import numpy as np

from beatknn.knn.simd.vectors import I64, Memory, Value, Variable, constant, loop, vectorised

ROW_BITS = 25
MAX_ROWS = (1 << ROW_BITS) - 1
_ROW = MAX_ROWS
NO_KEY = int(np.float64(np.inf).view(np.int64))
LANES = 8
BLOCK = LANES * LANES


def key_of(distance: Value, row: Value) -> Value:
    return ((distance.min(1.7e308).reinterpret() + (1 << (ROW_BITS - 1))) & ~_ROW) | row


@vectorised("int64")
def make_key(distance: Value, row: Value) -> Value:
    return key_of(distance, row)


@vectorised("float64")
def distance_of(key: Value) -> Value:
    return (key & ~_ROW).reinterpret()


@vectorised()
def unpack(keys: Memory, k: Value, indices: Memory, distances: Memory, at: Value) -> None:
    def copy(i: Value, lanes: int) -> None:
        key = keys.load(i, lanes)
        indices.store(at + i, (key < NO_KEY).choose(key & _ROW, -1))
        distances.store(at + i, (key & ~_ROW).reinterpret())

    whole = k & -LANES
    for i in loop(0, whole, LANES):
        copy(i, LANES)
    for i in loop(whole, k):
        copy(i, 0)


@vectorised()
def insert(keys: Memory, k: Value, key: Value) -> None:
    """Into a sorted list, without a branch: each place gets the middle of itself, its forerunner and the key."""
    before = Variable(constant(I64, 0, LANES))
    for at in loop(0, k, LANES):
        here = keys.load(at, LANES)
        keys.store(at, here.min(key).max(before.value.shuffle(range(LANES - 1, 2 * LANES - 1), here)))
        before.value = here


def swap_bit(vectors: list[Value], vector_bit: int, lane_bit: int) -> None:
    """Moves elements so that a bit of their vector's number and a bit of their lane's number change places."""
    for i in range(LANES):
        if not i & vector_bit:
            one, other = vectors[i], vectors[i | vector_bit]
            picks = [(lane & ~lane_bit) + (LANES if lane & lane_bit else 0) for lane in range(LANES)]
            vectors[i] = one.shuffle(picks, other)
            vectors[i | vector_bit] = one.shuffle([pick + lane_bit for pick in picks], other)


def _odd_even_merge_sort(n: int) -> list[tuple[int, int]]:
    """Batcher's network."""
    runs = [1 << bit for bit in range(n.bit_length() - 1)]
    return [
        (i, i + gap)
        for run in runs
        for gap in reversed(runs[: run.bit_length()])
        for start in range(gap % run, n - gap, 2 * gap)
        for i in range(start, min(start + gap, n - gap))
        if i // (2 * run) == (i + gap) // (2 * run)
    ]


@vectorised()
def sort_block(keys: Memory) -> None:
    """Sorts 64 keys in registers: down each lane first, then bitonic merges of the lanes.

    Keys are compared as floats, which is faster. So none may be subnormal, which a process can be set to read as 0.
    """
    vectors = [keys.load(i * LANES, LANES).reinterpret() for i in range(LANES)]
    for i, j in _odd_even_merge_sort(LANES):
        vectors[i], vectors[j] = vectors[i].min(vectors[j]), vectors[i].max(vectors[j])
    # An element's place in the order has six bits. These say which of them make up its vector's and lane's number.
    vector_bits, lane_bits = [1, 2, 4], [8, 16, 32]

    def exchange(of_vector: int, of_lane: int) -> None:
        swap_bit(vectors, 1 << of_vector, 1 << of_lane)
        vector_bits[of_vector], lane_bits[of_lane] = lane_bits[of_lane], vector_bits[of_vector]

    def compare(bit: int, mirrored: bool) -> None:
        if bit in lane_bits:
            exchange(0, lane_bits.index(bit))
        step = 1 << vector_bits.index(bit)
        across, along = (
            sum(1 << i for i, lower in enumerate(bits) if mirrored and lower < bit) for bits in (vector_bits, lane_bits)
        )
        before = vectors.copy()
        for i in range(LANES):
            if not i & step:
                other = before[i ^ step ^ across].shuffle([lane ^ along for lane in range(LANES)])
                vectors[i], vectors[i | step] = before[i].min(other), before[i].max(other)

    for top in (3, 4, 5):
        for bit in range(top, -1, -1):
            compare(1 << bit, mirrored=bit == top)
    for i in range(3):
        exchange(i, i)

    def places(bits: list[int]) -> list[int]:
        return [sum(bit for i, bit in enumerate(bits) if number >> i & 1) for number in range(LANES)]

    for vector, place in zip(vectors, places(vector_bits), strict=True):
        keys.store(place, vector.shuffle([places(lane_bits).index(lane) for lane in range(LANES)]).reinterpret())

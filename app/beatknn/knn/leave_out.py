"""Which other rows may predict a row in leave-one-out: all, those outside its group, or the earlier ones."""

import numpy as np

from beatknn.problem import Ints, Problem


def left_out_together(problem: Problem) -> Ints:
    """Equal codes for rows that are never each other's neighbours: the times, the groups, or each row's own."""
    if problem.times is not None:
        return problem.times
    return np.arange(problem.n_rows) if problem.groups is None else problem.groups


def n_possible_neighbours(problem: Problem) -> Ints:
    """For each row, the number of rows that may predict it."""
    codes = left_out_together(problem)
    if problem.times is not None:
        return np.searchsorted(np.sort(codes), codes)
    return np.asarray(problem.n_rows - np.bincount(codes)[codes])

import numpy as np

from beatknn.charts.comparison import critical_difference
from beatknn.compare.results import Results


def test_each_bar_crosses_the_lines_of_its_group_and_no_others():
    """Coarse gains make many mean ranks equal or nearly so."""
    drawn = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        n_datasets, n_methods = random.integers(6, 40), random.integers(2, 26)
        gains = random.normal(np.linspace(random.uniform(0, 6), 0, n_methods), 1, (n_datasets, n_methods)).round()
        results = Results(gains, np.arange(n_datasets))
        order = sorted(results.mean_ranks, key=results.mean_ranks.get)
        groups = [[order.index(method) for method in group] for group in results.groups(order, {})]
        ranks = [results.mean_ranks[method] for method in order]
        (axes,) = critical_difference(list(map(str, order)), ranks, [(one[0], one[-1]) for one in groups], 0).axes
        lines = {line.get_gid(): line for line in axes.lines}
        methods = [lines[f"method-{at}"].get_xydata() for at in range(n_methods)]
        assert [path[0, 0] for path in methods] == ranks
        bars = [lines[f"group-{level}"] for level in range(len(groups))]
        for bar, group in zip(bars, groups, strict=True):
            (start, depth), (stop, _) = bar.get_xydata()
            crossing = np.array([np.interp(depth, path[:3, 1], path[:3, 0]) for path in methods])
            clearance = 0.01 * np.ptp(axes.get_xlim())
            assert np.flatnonzero((start < crossing) & (crossing < stop)).tolist() == group
            assert np.flatnonzero((start - clearance < crossing) & (crossing < stop + clearance)).tolist() == group
            assert bar.get_solid_capstyle() == "butt" and depth < min(path[2, 1] for path in methods)
        points_a_unit = 72 * (axes.figure.get_figheight() - 0.9) / np.ptp(axes.get_ylim())
        assert (np.diff([bar.get_ydata()[0] for bar in bars]) * points_a_unit > 2 * 3.5).all()
        drawn += len(bars)
    assert drawn > 60

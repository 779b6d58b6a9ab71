import pytest

from beatknn.web.pages.formats import aligned_scores


@pytest.mark.parametrize(
    ("metric", "values", "shown"),
    [
        ("brier", [0.09074, 0.11255001, 0.071777], ["0.09074", "0.11255", "0.07178"]),
        ("brier", [0.36011, 0.33, 0.0], ["0.3601", "0.3300", "0.0000"]),
        ("rmse", [25_300.4, 9_999.6, 31_000.0], ["25,300", "10,000", "31,000"]),
        ("rmse", [2e-9, 3.5e-9], ["2e−09", "3.5e−09"]),
        ("rmse", [1.0, 2.0, 1e30], ["1", "2", "1e+30"]),
        ("accuracy", [0.9, 0.975], ["90.00%", "97.50%"]),
    ],
)
def test_scores_in_a_row_share_their_decimals_unless_they_need_exponents(metric, values, shown):
    assert aligned_scores(values, metric) == shown

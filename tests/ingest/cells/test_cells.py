"""Gaps, units, limits, durations and labels, in features and in the target alike."""

import numpy as np
import pytest

from beatknn.ingest import read_predictions, read_rows
from beatknn.problem import Folds
from tests.ingest.tables import SIZES, N, awkward, column, cycled, notes, read, refusal, table_with
from tests.ingest.writers import delimited

WHOLE = [row * 37 % 41 * 3 for row in range(N)]


@pytest.mark.parametrize(
    ("name", "rows", "classes", "numeric"),
    [
        ("gap-marker-becomes-class-a.csv", 35, ("1", "2"), 2),
        ("gap-marker-becomes-class-c.csv", 35, ("0", "1", "2"), 2),
        ("stata-gap-codes-a.csv", 36, ("0", "1"), 2),
        ("label-with-full-stop-a.csv", 44, ("high", "low"), 2),
        ("number-with-unit-a.csv", 40, None, 3),
        ("detection-limit-a.csv", 40, ("ash", "oak"), 3),
        ("duration-dropped-as-date-a.csv", 24, ("ash", "oak"), 2),
    ],
)
def test_awkward_cells(name, rows, classes, numeric):
    table = read(awkward(name))
    assert (table.problem.n_rows, table.classes, (~table.problem.nominal).sum()) == (rows, classes, numeric)
    assert not table.dropped


@pytest.mark.parametrize("gap", [".", "-", "#NULL!", ".a", ".Z"])
def test_a_gap_among_numbers_is_no_class(gap):
    assert read(table_with(cycled(0, 1, gap))).classes == ("0", "1")


@pytest.mark.parametrize("labels", [("+", "-"), ("+", "-", "0"), ("None", "mild")])
def test_among_words_the_same_signs_are_classes(labels):
    assert read(table_with(cycled(*labels))).classes == labels


@pytest.mark.parametrize(
    ("spelled", "values", "unit"),
    [
        (("1248 CC", "998 cc", "1,498.5 CC"), (1248, 998, 1498.5), "CC"),
        (("3.2kg", "0", "-1 kg", "?"), (3.2, 0, -1, None), "kg"),
        (("12,5 °C", "3 °C"), (12.5, 3), "°C"),
        (("2 years", "1 year"), (2, 1), "years"),
        (("5.5 l/100km", "7 l/100km"), (5.5, 7), "l/100km"),
        (("74 bhp", "88.5 bhp", "90 bhp", "bhp"), (74, 88.5, 90, None), "bhp"),
        (("<0.01", "0.25", "0.5", "0.75", "≥ 100"), (0.01, 0.25, 0.5, 0.75, 100), ""),
        (("<0.5 mg/m3", "1.5 mg/m3", "2.5 mg/m3", "3 mg/m3"), (0.5, 1.5, 2.5, 3), "mg/m3"),
        (("3:42", "59:01.5", "1:02:03", "-"), (222, 3541.5, 3723, None), "h:mm:ss"),
        (("2h 50m", "1 hr 5 min 2 s", "PT1M30S", "19h"), (10200, 3902, 90, 68400), "h:mm:ss"),
        (("0 days 00:03:42", "1 day, 0:00:01"), (222, 86401), "h:mm:ss"),
    ],
)
def test_measurements_are_numbers_in_the_dataset_and_in_rows_to_predict(spelled, values, unit):
    content = table_with(amount=cycled(*spelled), delimiter=";")
    table = read(content)
    assert (column(table, "amount"), table.features[0].unit) == (cycled(*values), unit)
    assert "Read with" in notes(table)
    np.testing.assert_array_equal(read_rows(content, table), table.problem.X)


@pytest.mark.parametrize(
    "levels",
    [("1", "2", "3", ">3"), ("<30", "30-40", ">40"), ("2", "4", "5more"), ("1st", "2nd", "3rd"), ("1.2k", "3k", "900")],
)
def test_categories_that_resemble_measurements_stay_categories(levels):
    assert column(read(table_with(group=cycled(*levels))), "group") == cycled(*levels)


def test_several_units_are_never_read_as_one():
    mixed = [f"{size} {('kmpl', 'km/kg')[row % 2]}" for row, size in enumerate(SIZES)]
    assert read(table_with(use=mixed)).dropped[0].reason == "numbers in several units: 'kmpl', 'km/kg'"
    stray = [*(f"{size} mW" for size in SIZES[1:]), "3 MW"]
    assert "'3 MW' on line 41, which is not a number in 'mW'" in refusal(table_with(power=stray))


def test_rows_to_predict_may_lack_the_unit_but_not_have_another():
    table = read(table_with(mass=cycled("1 kg", "2 kg")))
    assert read_rows(b"mass,size\n3,1\n4KG,1\n", table)[:, 0].tolist() == [3, 4]
    for rows in (b"mass,size\n300 g,1\n", b"mass,size\n3,1 kg\n"):
        with pytest.raises(ValueError, match="not a number"):
            read_rows(rows, table)


def test_a_column_stored_as_categories_stays_so_in_rows_to_predict():
    table = read(table_with(mass=cycled("1 kg", "2 kg")), nominal="mass")
    assert read_rows(b"mass,size\n2 kg,1\n", table).tolist() == [[1, 1]]


def test_times_of_day_are_left_out_unless_kept():
    content = table_with(start=cycled("09:30", "17:05"))
    assert "duration" in read(content).dropped[0].reason
    assert column(read(content, keep="start"), "start") == cycled(570, 1025)


@pytest.mark.parametrize("spell", [lambda value: f"{value} s", lambda value: f"{value // 60}:{value % 60:02}"])
def test_a_target_with_a_unit_is_a_quantity_and_so_are_its_predictions(spell):
    table = read(table_with(list(map(spell, WHOLE))))
    assert (table.classes, table.problem.y.tolist()) == (None, WHOLE)
    content = delimited(["row_id", "prediction"], [[row, (spell, str)[row % 2](WHOLE[row])] for row in range(N)])
    assert read_predictions(content, table, Folds(np.arange(N)[None] % 2)).values.tolist() == [WHOLE]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ((">50K", "<=50K", ">50K.", "<=50K."), ("<=50K", ">50K")),
        ([f"{('sick', 'negative')[row % 2]}.|{row}" for row in range(20)], ("negative", "sick")),
        (("normal.", "smurf."), ("normal.", "smurf.")),
    ],
)
def test_the_end_of_a_row_is_no_part_of_its_label(labels, classes):
    table = read(table_with(cycled(*labels)))
    assert table.classes == classes
    content = delimited(["row_id", "prediction"], list(enumerate(cycled(*labels))))
    assert (read_predictions(content, table, Folds(np.arange(N)[None] % 2)).values == table.problem.y).all()


def test_far_off_codes_get_only_a_note_under_protocol_2():
    assert (
        "-200 is repeated" in (found := notes(read(awkward("numeric-gap-code-a.csv"), protocol=2)))
        and "'ozone'" in found
    )
    for code, scale in ((-9999, 1), (999.9, 1), (-200, 300), (99, 1)):
        table = read(table_with(x=[code, code, *(size * scale for size in SIZES[2:])]), protocol=2)
        assert f"{code} is repeated and far from all other values" in notes(table)
    assert "99 counts as a class" in notes(read(table_with(cycled(1, 2, 99))))
    assert "repeated" not in notes(read(table_with(x=[0, 0, *SIZES[2:]], flag=cycled(0, 100), step=cycled(-1, 0, 1))))


def test_own_markers_say_when_they_turn_a_usual_one_into_a_value():
    assert "`missing` does not list it: 'x' ('NA')" in notes(read(table_with(x=cycled("a", "NA")), missing="-200"))


def test_a_number_too_large_to_compute_with_is_named():
    content = table_with(depth=["-1.797e308", *SIZES[1:]])
    assert "'depth' has '-1.797e308' on line 2" in refusal(content)
    assert column(read(content, missing="-1.797e308"), "depth")[0] is None
    assert "'outcome' has '1e+305' on line 41" in refusal(table_with([*SIZES[1:], 1e305]))
    assert "'7.0' on line 2" in refusal(table_with(x=[7.0, *(size * 1e-300 for size in SIZES[1:])]))
    assert column(read(table_with(p_value=[1e-300, *SIZES[1:]])), "p_value")[0] == 1e-300


def test_a_quantity_named_class_is_a_quantity():
    rows = [[size, 6 + (row // 2) ** 2] for row, size in enumerate(SIZES)]
    assert read(delimited(["size", "class"], rows)).classes is None

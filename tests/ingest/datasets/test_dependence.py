"""Subjects, series, copies, identifiers and gap codes, as the reader finds them with no options."""

import json

import numpy as np
import pandas as pd
import pytest

from beatknn.ingest import read_rows
from benchmarks import dependence_tables as made
from benchmarks.dependence_tables import INVENTED, disguised, invented
from tests.ingest.tables import SIZES, column, names, notes, read, table_with
from tests.shared_data import SHARED, needs_shared

RANDOM = np.random.default_rng(0)


def read_frame(frame, **options):
    return read(frame.to_csv(index=False), **options)


def same_partition(first, second):
    return len({*zip(first, second, strict=True)}) == len({*first}) == len({*second})


@pytest.mark.parametrize("make", INVENTED, ids=lambda make: make.__name__)
def test_what_is_found_depends_on_the_values_alone(make):
    frame, true_names = disguised(invented(make, seed=0))
    table, (kind, columns) = read_frame(frame), INVENTED[make]
    assert table.dependence.kind == kind.replace("independent", "none")
    assert ",".join(true_names[name] for name in table.dependence.columns) == (columns or "")
    assert not set(table.dependence.columns) & set(names(table)) or len(frame.columns) == 2
    if kind in ("subjects", "copies"):
        key = list(table.dependence.columns or frame.columns[:-1])
        assert same_partition(table.problem.groups, frame.groupby(key).ngroup())
    elif kind == "series":
        assert table.problem.times.tolist() == frame.groupby(list(table.dependence.columns)).ngroup().tolist()
    else:
        assert table.problem.groups is None and table.problem.times is None


@needs_shared
def test_real_tables_with_subjects_or_a_series():
    for name, expected in json.loads((SHARED / "dependent/expected.json").read_text()).items():
        frame, true_names = disguised(pd.read_csv(SHARED / "dependent" / name, dtype=str, keep_default_na=False))
        table = read_frame(frame)
        found = table.dependence.group_column, table.dependence.time_column, table.deciding_feature
        wanted = tuple(map(expected.get, ("subject", "time", "decides_the_target")))
        assert tuple(map(true_names.get, found)) == wanted, name


def test_options_override_the_search():
    frame = invented(made.few_firms_many_days, seed=0)
    found = read_frame(frame).dependence
    assert (found.scope, found.panel_time, found.warning) == ("new values of `who`", "when", None)
    assert read_frame(frame, time_column="when").dependence.scope == "later dates"
    assert read_frame(frame, ignore="who").dependence.group_column == "who"
    kept = read_frame(frame, keep="who")
    assert "who" in names(kept) and kept.dependence.grouped
    for options in ({"split": "rows"}, {"protocol": 2}):
        table = read_frame(frame, **options)
        assert "who" in names(table) and table.problem.groups is None
        assert (table.dependence.scope, table.dependence.group_column) == ("new rows", None)
        assert "same `who` lie in both training and test folds" in table.dependence.warning


def test_a_key_of_two_columns_can_be_declared_as_it_is_found():
    frame = invented(made.patients_numbered_in_each_site, seed=0)
    found = read_frame(frame)
    declared = read_frame(frame, group_column=found.dependence.group_column)
    assert same_partition(found.problem.groups, declared.problem.groups) and names(found) == names(declared)


def test_a_date_in_parts_can_be_declared_as_it_is_found():
    frame = invented(made.year_month_and_day, seed=0)[["day", "x0", "month", "x1", "year", "y"]]
    found = read_frame(frame)
    declared = read_frame(frame, time_column=found.dependence.time_column)
    assert declared.problem.times.tolist() == found.problem.times.tolist() == list(range(700))
    assert names(declared) == names(found) == ["x0", "x1"]
    assert "from '2020 1 1' to '2022 9 6'" in notes(declared)


@pytest.mark.parametrize("spelling", ["%Y.%-m", "%m.%Y", "%m/%Y", "%m/%y", "%d/%m/%y", "%b-%y", "%Y%m"])
def test_a_series_is_found_and_ordered_however_its_months_are_written(spelling):
    frame = invented(made.daily_series, seed=0)[:200]
    frame = frame.assign(when=pd.date_range("1992-01-01", periods=200, freq="MS").strftime(spelling))
    shuffled = frame.sample(frac=1, random_state=0)
    assert read_frame(shuffled).problem.times.tolist() == shuffled.index.tolist()


def test_a_measurement_of_the_subjects_does_not_take_their_place():
    frame = invented(made.visits_of_patients, seed=0)
    frame = pd.concat([frame.assign(end=end) for end in range(3)])
    visit = frame.groupby(["who", "nth"]).ngroup().to_numpy()
    frame = frame.assign(days=np.random.default_rng(0).lognormal(9, 1, visit.max() + 1).round()[visit])
    assert read_frame(frame.assign(x0=np.arange(len(frame)) ** 0.5), target="y").dependence.group_column == "who"


def test_one_subject_among_many_may_have_a_third_of_the_rows():
    random = np.random.default_rng(1)
    site = np.r_[np.zeros(100, int), np.arange(200) % 29 + 1]
    X = random.normal(size=(30, 4))[site] + random.normal(0, 0.1, (300, 4))
    frame = pd.DataFrame(X).add_prefix("x").assign(c=[f"s{one}" for one in site], y=random.normal(size=300))
    assert read_frame(frame).dependence.group_column == "c"


def test_given_folds_stay_but_are_judged():
    frame = invented(made.visits_of_patients, seed=0)
    across = read_frame(frame.assign(part=np.arange(len(frame)) % 3), fold_column="part", target="y")
    apart = read_frame(frame.assign(part=frame["who"] % 3), fold_column="part", target="y")
    for table in (across, apart):
        assert "who" in names(table) and not table.dependence.grouped
    assert across.problem.groups is None and same_partition(apart.problem.groups, frame["who"])
    assert "`who`" in across.dependence.warning
    assert (apart.dependence.warning, apart.dependence.scope) == (None, "new values of `who`")


def test_a_name_alone_makes_no_subject():
    table = read_frame(invented(made.many_unrelated_categories, seed=0).rename(columns={"town": "patient_id"}))
    assert table.dependence.kind == "none"
    assert "name it in `group_column`: 'patient_id'" in notes(table)


def with_first_column(values):
    return pd.DataFrame({"a": values, "b": RANDOM.normal(size=len(values)), "y": RANDOM.normal(size=len(values))})


@pytest.mark.parametrize(
    "values",
    [
        np.r_[1:200, 7, 90],
        np.delete(np.arange(1, 240), np.s_[::7]),
        np.where(np.arange(200) % 40, np.arange(5001, 5201), np.nan),
        410_000 + RANDOM.integers(0, 900, 200).cumsum(),
        np.r_[1000:1100, 7000:7100],
    ],
    ids=["repeats", "skips", "gaps", "wide steps", "blocks"],
)
def test_identifiers_are_left_out(values):
    frame = with_first_column(RANDOM.permutation(values))
    assert names(read_frame(frame)) == ["b"]
    assert names(read_frame(frame, keep="a")) == names(read_frame(frame, protocol=2)) == ["a", "b"]


@pytest.mark.parametrize(
    "values",
    [RANDOM.lognormal(11, 0.5, 200).round(), RANDOM.integers(20_000, 150_000, 200), np.arange(10, 2010, 10)],
    ids=["prices", "even incomes", "doses"],
)
def test_whole_measurements_are_kept(values):
    assert names(read_frame(with_first_column(values))) == ["a", "b"]


@pytest.mark.parametrize(("code", "scale"), [(-9999, 1), (999.9, 1), (-200, 30), (99, 1), (-99, 1000)])
def test_gap_codes_are_missing_values_also_in_new_rows(code, scale):
    content = table_with(x=[code, code, *(size * scale for size in SIZES[:1:-1])])
    table = read(content)
    assert column(table, "x")[:2] == [None, None] and table.features[0].missing == 2
    assert np.isnan(read_rows(f"x,size\n{code},2\n".encode(), table)[0, 0])
    assert column(read(content, missing="NA"), "x")[0] == column(read(content, protocol=2), "x")[0] == code


@pytest.mark.parametrize("values", [[98, 98, 98, 101, 102, 103], [99, 99, 98, 95, 96], [0, 999], [999, 999, 990, 992]])
def test_nines_among_their_like_are_values(values):
    assert read(table_with(x=np.resize(values, len(SIZES)))).features[0].missing == 0


def test_a_feature_that_decides_the_target_is_named():
    frame = invented(made.plain_records, seed=0)
    assert read_frame(frame).deciding_feature is None
    assert read_frame(frame.assign(y=np.where(frame["pulse"] > 150, "up", "down"))).deciding_feature == "pulse"
    assert read_frame(frame.assign(y=np.exp(frame["pulse"] / 20))).deciding_feature == "pulse"


def test_a_subjects_own_value_does_not_count_as_deciding():
    frame = invented(made.pupils_of_schools, seed=0)
    assert read_frame(frame.assign(y=frame["who"] % 2)).deciding_feature is None


def test_a_subject_is_found_in_the_start_of_a_rows_name_but_a_class_is_not():
    random, speaker = np.random.default_rng(0), np.arange(30).repeat(6)
    frame = pd.DataFrame(random.normal(size=(30, 4))[speaker] + random.normal(0, 0.5, (180, 4)), columns=[*"abcd"])
    frame["file"] = [f"R01_S{one:02}_{row % 6 + 1}.wav" for row, one in enumerate(speaker)]
    table = read_frame(frame.assign(target=np.where(speaker % 3, "ill", "well")))
    assert same_partition(table.problem.groups, speaker)
    assert table.dependence.scope == "new values of `file` (without its last number)"
    assert read_frame(frame.assign(target=[f"voice {one}" for one in speaker])).problem.groups is None


@pytest.mark.parametrize("resampled", [True, False])
def test_equal_answers_stay_in_one_fold_only_if_the_table_was_resampled(resampled):
    random = np.random.default_rng(5)
    frame = pd.DataFrame(random.integers(1, 6, (1200, 3)), columns=["q1", "q2", "q3"])
    frame["target"] = random.choice(["yes", "no"], 1200)
    if resampled:
        frame = frame.iloc[random.integers(0, 300, 1200)]
    table = read_frame(frame)
    assert table.dependence.kind == ("copies" if resampled else "none")
    if resampled:
        assert same_partition(table.problem.groups, frame.groupby(["q1", "q2", "q3"]).ngroup())
        assert read_frame(frame, split="rows").problem.groups is None

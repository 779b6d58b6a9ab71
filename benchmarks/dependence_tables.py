"""Invented tables whose dependence is known, for `benchmarks.dependence` and the tests.

Each function returns the feature columns. Its entry in `INVENTED` says what should be found: the subject's columns,
the time column, "copies", or nothing.
"""

import numpy as np
import pandas as pd


def _noise(random, rows, columns=3):
    return {f"x{at}": random.normal(size=rows).round(3) for at in range(columns)}


def _walks(random, rows, columns=3):
    return {f"x{at}": random.normal(size=rows).cumsum().round(2) for at in range(columns)}


def _alike(random, of_row, share, columns=4):
    """Measurements with this share of their variance between the subjects."""
    own = random.normal(size=(columns, of_row.max() + 1))[:, of_row]
    values = share**0.5 * own + (1 - share) ** 0.5 * random.normal(size=own.shape)
    return {f"x{at}": column.round(3) for at, column in enumerate(values)}


def _visits(sizes):
    return np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])


def _season(random, times, places):
    step = np.tile(np.arange(times), places)
    return {f"x{at}": np.sin(step / 6 + at) + random.normal(0, 0.2, len(step)) for at in range(3)}


def _days(offsets):
    return (np.datetime64("2019-01-01") + np.asarray(offsets)).astype(str)


def visits_of_patients(random):
    patient, visit = _visits(random.integers(1, 9, 80))
    return {
        "who": patient + 100,
        "nth": visit,
        "age": random.integers(20, 80, 80)[patient],
        **_noise(random, len(visit)),
    }


def patients_who_seldom_return(random):
    patient = _visits(random.geometric(0.75, 400))[0]
    return {"who": patient + 1000, **_alike(random, patient, 0.8)}


def recordings_with_no_time(random):
    speaker = _visits(random.integers(3, 12, 40))[0]
    return {"who": [f"S{code}" for code in speaker], **_alike(random, speaker, 0.6)}


def few_people_many_rows(random):
    person = _visits(random.integers(200, 400, 12))[0]
    return {"who": person + 1, **_alike(random, person, 0.5, 6)}


def pupils_of_schools(random):
    school = _visits(random.integers(10, 60, 70))[0]
    known = {"who": random.choice(9000, 70, replace=False)[school], "budget": random.lognormal(size=70)[school]}
    return known | _alike(random, school, 0.1)


def customers_of_uneven_size(random):
    customer = _visits(random.geometric(0.25, 300))[0]
    known = {"age": random.integers(18, 80, 300)[customer], "region": random.choice(list("NESW"), 300)[customer]}
    return {"who": [f"C{code:05}" for code in customer], **known, **_noise(random, len(customer))}


def pairs_of_eyes(random):
    patient, eye = _visits([2] * 90)
    return {"who": [f"P{code}" for code in patient], "eye": np.array(["left", "right"])[eye], **_noise(random, 180)}


def some_patients_twice(random):
    patient = _visits(random.choice([1, 1, 1, 2, 3], 300))[0]
    known = {
        "age": random.integers(18, 90, 300),
        "sex": random.integers(0, 2, 300),
        "cm": random.integers(150, 200, 300),
    }
    return {"who": patient, **{name: of[patient] for name, of in known.items()}, **_noise(random, len(patient))}


def a_few_patients_twice(random):
    patient = _visits(random.choice([1, 2], 400, p=[0.8, 0.2]))[0]
    known = {name: random.integers(low, low + 50, 400)[patient] for name, low in (("age", 20), ("cm", 150), ("kg", 50))}
    return {"who": patient + 1, **known, **_noise(random, len(patient))}


def few_firms_many_days(random):
    firm, day = _visits([250] * 10)
    moving = {f"x{at}": random.normal(size=(10, 250)).cumsum(axis=1).ravel().round(2) for at in range(3)}
    return {"when": _days(day), "who": np.array(list("ABCDEFGHIJ"))[firm], **moving}


def numbered_rows_of_patients(random):
    patient = _visits([6] * 40)[0]
    return {"row": np.arange(240) + 1, "who": patient + 1, **_alike(random, patient, 0.9)}


def patients_numbered_in_each_site(random):
    patient, visit = _visits(random.integers(3, 6, 72))
    site, number = np.divmod(patient, 12)
    return {"site": np.array(list("ABCDEF"))[site], "number": number + 1, "nth": visit, **_alike(random, patient, 0.6)}


def daily_series(random):
    return {"when": _days(np.arange(400)), **_walks(random, 400, 2), "noise": random.normal(size=400)}


def irregular_series(random):
    return {"when": _days(random.integers(1, 6, 300).cumsum()), **_walks(random, 300)}


def hourly_series(random):
    day, hour = _visits([24] * 60)
    return {"when": _days(day), "hour": hour, **_walks(random, len(day))}


def years_and_months(random):
    year, month = _visits([12] * 15)
    return {"when": year + 1990, "month": month + 1, **_walks(random, len(year))}


def year_month_and_day(random):
    days = pd.bdate_range("2020-01-01", periods=700)
    return {"year": days.year, "month": days.month, "day": days.day, **_walks(random, 700)}


def months_of_a_few_years(random):
    year, month = _visits([12] * 6)
    return {"year": year + 2015, "month": month + 1, **_walks(random, 72)}


def quarters_in_words(random):
    return {"when": [f"{1990 + at // 4} Q{at % 4 + 1}" for at in range(40)] * 2, **_season(random, 40, 2)}


def a_series_for_each_combination(random):
    day, region, sex, band = np.indices((40, 3, 2, 2)).reshape(4, -1)
    return {"when": _days(day), "region": np.array(list("NES"))[region], "sex": sex, "band": band}


def one_row_a_year(random):
    return {"when": np.arange(1950, 2020), **_noise(random, 70)}


def nothing_but_a_date(random):
    return {"when": pd.date_range("1980-01-05", periods=500, freq="W").strftime("%Y%m%d").astype(int)}


def series_by_step(random):
    return {"when": np.arange(300) * 5, **_walks(random, 300)}


def three_cities_by_day(random):
    city, day = _visits([200] * 3)
    season = {f"x{at}": np.sin(day / 30 + at) + random.normal(0, 0.3, 600) for at in range(3)}
    return {"when": _days(day), "city": np.array(["Oslo", "Rome", "Lima"])[city], **season}


def _patients(random, rows):
    flags = {f"flag{at}": random.integers(0, 2 + at % 3, rows) for at in range(7)}
    measured = {"age": (54, 9), "pressure": (130, 17), "cholesterol": (246, 50), "pulse": (150, 23)}
    return flags | {name: random.normal(*spread, rows).round() for name, spread in measured.items()}


def resampled_records(random):
    return pd.DataFrame(_patients(random, 300)).iloc[random.integers(0, 300, 1000)].to_dict("list")


def a_few_records_twice(random):
    return pd.DataFrame(_noise(random, 400)).iloc[np.r_[:400, :12]].to_dict("list")


def copies_among_near_copies(random):
    """Records of a few rounded measurements were copied, and some of the copies then changed in one cell."""
    spreads = {"age": (30, 12), "upper": (12, 3), "lower": (8, 3), "sugar": (20, 5), "pulse": (15, 3)}
    records = pd.DataFrame({name: random.normal(*spread, 200).round() for name, spread in spreads.items()})
    changed = records[:120].assign(age=random.normal(30, 12, 120).round())
    return pd.concat([records, records, records[:80], changed]).to_dict("list")


def plain_records(random):
    return _patients(random, 600)


def date_of_recording(random):
    days = random.integers(0, 700, 900)
    return {"when": _days(days), "month": days // 30 % 12 + 1, "weekday": days % 7, **_noise(random, 900)}


def one_record_a_day(random):
    days = np.arange(400)
    return {"when": _days(days), "weekday": days % 7, "invoice": 5000 + 3 * days, **_noise(random, 400)}


def both_orders_of_each_pair(random):
    first, second = random.normal(size=(2, 2, 200)).round(4)
    return dict(zip("abcd", np.hstack([np.vstack([first, second]), np.vstack([second, first])]), strict=True))


def a_few_flags(random):
    return {f"flag{at}": random.integers(0, 2, 800) for at in range(5)}


def votes_along_party_lines(random):
    party = random.integers(0, 2, 500)
    return {f"vote{at}": party ^ (random.random(500) < 0.12) for at in range(16)}


def answers_on_a_scale(random):
    mood = random.normal(size=3000)
    return {f"q{at}": np.clip((3 + mood + random.normal(0, 0.7, 3000)).round(), 1, 5) for at in range(9)}


def age_and_its_recodings(random):
    age = random.integers(18, 66, 500)
    return {"age": age, "squared": age**2, "band": [f"{years // 10}0s" for years in age], **_noise(random, 500)}


def jobs_in_sectors(random):
    job = random.integers(0, 24, 2000)
    return {"job": [f"job{code}" for code in job], "sector": np.array(list("abcd"))[job % 4], **_noise(random, 2000)}


def many_unrelated_categories(random):
    return {"town": [f"town{code}" for code in random.integers(0, 80, 600)], **_noise(random, 600)}


def factorial_design(random):
    return dict(zip("abcd", np.indices((5, 5, 4, 3)).reshape(4, -1), strict=True))


def numbered_and_sorted_by_class(random):
    shift = np.repeat([0, 3, 6], 50)
    return {"row": np.arange(150) + 1, **{name: values + shift for name, values in _noise(random, 150).items()}}


def dates_of_birth_in_parts(random):
    born = pd.DatetimeIndex(_days(random.integers(-25_000, -7000, 300)))
    wage = born.year / 10 + random.normal(0, 1, 300)
    return {"year": born.year, "month": born.month, "day": born.day, "wage": np.round(wage, 2), **_noise(random, 300)}


def year_of_building(random):
    year = random.integers(1900, 2020, 800)
    return {"year": year, "area": (year / 10 + random.normal(0, 6, 800)).round(1), **_noise(random, 800)}


INVENTED = {
    **dict.fromkeys(
        (
            visits_of_patients, recordings_with_no_time, few_people_many_rows, pupils_of_schools,
            patients_who_seldom_return,
            customers_of_uneven_size, pairs_of_eyes, some_patients_twice, few_firms_many_days,
            numbered_rows_of_patients, a_few_patients_twice,
        ),
        ("subjects", "who"),
    ),
    patients_numbered_in_each_site: ("subjects", "site,number"),
    **dict.fromkeys(
        (
            daily_series, irregular_series, hourly_series, years_and_months, series_by_step, three_cities_by_day,
            quarters_in_words, a_series_for_each_combination, one_row_a_year, nothing_but_a_date,
        ),
        ("series", "when"),
    ),
    year_month_and_day: ("series", "year,month,day"),
    months_of_a_few_years: ("series", "year,month"),
    **dict.fromkeys((resampled_records, a_few_records_twice, copies_among_near_copies), ("copies", None)),
    **dict.fromkeys(
        (
            plain_records, date_of_recording, one_record_a_day, a_few_flags, votes_along_party_lines,
            answers_on_a_scale, age_and_its_recodings, jobs_in_sectors, many_unrelated_categories, factorial_design,
            numbered_and_sorted_by_class, year_of_building, dates_of_birth_in_parts, both_orders_of_each_pair,
        ),
        ("independent", None),
    ),
}  # fmt: skip


def invented(make, seed: int) -> pd.DataFrame:
    """The table, with a last column `y` of noise as its target."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(make(random))
    return table.assign(y=random.normal(size=len(table)).round(4))


def disguised(frame):
    """With the rows and the features shuffled, and names that say nothing; and the true name of each."""
    features = list(np.random.default_rng(1).permutation(frame.columns[:-1]))
    frame = frame.sample(frac=1, random_state=1)[[*features, frame.columns[-1]]]
    true_names = {f"c{at}c": name for at, name in enumerate(frame.columns)}
    return frame.set_axis(list(true_names), axis=1), true_names

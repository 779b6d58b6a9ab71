"""Any table, in any form, reads back equal; any damaged file is read or refused, and nothing else."""

import random
from contextlib import suppress

import pytest

from beatknn.errors import InputError
from tests.ingest.tables import names, plain_rows, read
from tests.ingest.writers import FORMS, PACKINGS

WORDS = (
    "red",
    "dark blue",
    "a,b",
    "c;d",
    'say "hi"',
    "it's",
    "größe",
    "日本",
    "x|y",
    "50%ish",
    "{z}",
    "None",
    "true",
)
WORKBOOKS = ("xlsx", "ods", "xls")


def random_table(seed, numbers_only):
    draw = random.Random(seed)
    n_rows = draw.randint(24, 60)

    def numbers():
        scale, digits = draw.choice([(1, 2), (1e-6, 11), (1e5, 1), (3, 0), (1e9, 2), (10, 4)])
        return [round(draw.gauss(0, scale), digits) + 0.0 for _ in range(n_rows)]

    def words():
        levels = draw.sample(WORDS, draw.randint(2, 4))
        return [*levels, *draw.choices(levels, k=n_rows - len(levels))]

    columns = [
        numbers(),
        *(draw.choice([numbers, numbers if numbers_only else words])() for _ in range(draw.randint(0, 5))),
    ]
    draw.shuffle(columns)
    for column in [] if numbers_only else columns:
        for row in draw.sample(range(n_rows), draw.choice([0, 0, 3])):
            column[row] = None
    quantity = [round(draw.uniform(1, 90), 2) + 0.25 for _ in range(n_rows)]
    columns.append([round(value, 2) for value in quantity] if numbers_only or seed % 3 == 0 else words())
    header = [f"{draw.choice(WORDS)} {letter}" for letter in "ABCDEFG"[: len(columns)]]
    return header, [list(row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_any_table_reads_back_equal(form):
    for seed in range(6 if form in WORKBOOKS else 60):
        header, rows = random_table(seed, numbers_only=form == "LIBSVM")
        table = read(list(PACKINGS.values())[seed % 3](FORMS[form](header, rows)))
        assert plain_rows(table) == rows, seed
        assert form == "LIBSVM" or [*names(table), table.target] == header, seed


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_file_raises_nothing_but_an_input_error(form, packing):
    whole, draw = PACKINGS[packing](FORMS[form](*random_table(1, form == "LIBSVM"))), random.Random(0)
    for _ in range(3 if form in WORKBOOKS else 30 if packing == "plain" else 5):
        damaged = bytearray(whole)
        for _ in range(draw.choice([1, 10])):
            damaged[draw.randrange(len(whole))] = draw.choice([draw.randrange(256), *b'\n",{:@'])
        for content in (bytes(damaged), whole[: draw.randrange(len(whole))]):
            with suppress(InputError):
                assert read(content).problem.n_rows >= 4


@pytest.mark.parametrize("form", [*WORKBOOKS[:2], "Parquet"])
def test_a_binary_file_that_is_cut_short_is_refused(form):
    for pack in PACKINGS.values():
        content = pack(FORMS[form](*random_table(2, False)))
        with pytest.raises(InputError, match="cut short"):
            read(content[: len(content) * 9 // 10])

"""What the readers find reaches the user, and a stored dataset keeps what later files are read with."""

import pytest

from tests.ingest.tables import SIZES, awkward, cycled, table_with
from tests.site import blobs_csv, ok, refused, to_csv

QUICK = {"protocol": 1, "folds": 2, "references": False}


def test_remarks_on_a_prediction_file_reach_the_reply_the_page_and_the_board(site):
    dataset = site.api.upload(awkward("dataset-trees.csv"), **QUICK)["id"]

    def send(method, name):
        return site.api.send_predictions(dataset, method, awkward(f"submission-{name}.csv"))

    swapped, mlr3 = ok(send("swapped", "confidence-contradicts-a")), ok(send("mlr3", "from-other-tools-a"))
    assert "contradict" in swapped["flags"][0]
    assert "from 1" in " ".join(mlr3["notes"]) and not mlr3["flags"]
    assert "not numbered as" in refused(send("shifted", "truth-unchecked-a"), 422)
    site.work()
    assert "contradict the predictions" in site.api.page(f"/submissions/{swapped['id']}").text
    assert "rows from 1" in site.api.page(f"/submissions/{mlr3['id']}").text
    board = {entry["method"]: entry for entry in ok(site.api.get(f"datasets/{dataset}/leaderboard"))["entries"]}
    assert (board["mlr3"]["score"], board["swapped"]["flags"]) == (0.8, swapped["flags"])
    overall = ok(site.api.get("leaderboard"))
    assert [line["method"] for line in overall["entries"] + overall["unranked"] if line["flagged"]] == ["swapped"]


def test_true_values_are_not_checked_on_a_sealed_set(site):
    dataset = site.api.post(
        "datasets", files={"file": blobs_csv(), "test_file": blobs_csv(60, seed=1)}, data={**QUICK, "sealed": True}
    )
    rows = [("row_id", "prediction", "truth"), *((row, "a", "b") for row in range(60, 120))]
    assert ok(site.api.send_predictions(ok(dataset)["id"], "probe", to_csv(rows)))["flags"] == []


def test_units_and_layout_options_survive_storing(site):
    rows = [["row_id", *(f"{row % 7}:{10 + row}" for row in range(20))], ["mass", *(f"{m}.5 kg" for m in range(20))]]
    dataset = site.api.upload(to_csv([["A title"], *rows]), skip_rows=1, header_rows=1, transpose=True, keep=1, **QUICK)
    assert ok(site.api.get(f"datasets/{dataset['id']}/data.csv"))[1] == {"row_id": "1", "row_id_2": "71", "mass": "1.5"}
    site.work()
    predictions = to_csv([("row_id", "prediction"), *((row, f"{row + 1}.5 kg") for row in range(20))])
    assert ok(site.api.send_predictions(dataset["id"], "one more", predictions))["score"] == 1
    asked = b"row_id_2\n1:11\n71\n"
    first, second = ok(site.api.post(f"runs/{dataset['baseline']['id']}/predict", files={"file": asked}))
    assert first["prediction"] == second["prediction"]


TWO, THREE = cycled("north", "south"), cycled("north", "south", "east")


@pytest.mark.parametrize(
    ("content", "options", "advice", "cure"),
    [
        (table_with(g=TWO), {"group_column": "g"}, "as `fold_column` in place of", {"fold_column": "g"}),
        (table_with(g=TWO), {"group_column": "g", "fold_column": "g"}, "out `group_column`", {"fold_column": "g"}),
        (table_with(g=THREE), {"group_column": "g", "folds": 2}, "raise `folds`", {"group_column": "g", "folds": 3}),
        (
            table_with(g=cycled("EU", "NA", "AS")),
            {"group_column": "g"},
            "If 'NA' is one, set `missing`",
            {"group_column": "g", "missing": "?"},
        ),
        (table_with(c=[*SIZES[1:], "lost, sorry"]), {}, "in double quotes", {"missing": 'NA, "lost, sorry"'}),
        (table_with([*SIZES[1:], "lost"]), {}, "or add it to `missing`. ", {"missing": "lost"}),
        (table_with([f"name {size}x" for size in SIZES], c=TWO), {}, "rows). If another column", {"target": "c"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cure_that_a_refusal_names_works(site, content, options, advice, cure):
    assert advice in refused(site.api.send_file(content, tune=False, **options), 422)
    site.api.upload(content, tune=False, **cure)

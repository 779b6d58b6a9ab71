"""A program written against a release keeps working."""

import json

import pytest

from tests.contract.openapi_facts import SNAPSHOT, current_document, facts


def snapshot():
    return json.loads(SNAPSHOT.read_text())


def test_the_api_keeps_every_promise_of_the_snapshot():
    promised, now = facts(snapshot()), facts(current_document())
    assert sorted(promised - now) == [], "a breaking change"
    assert sorted(now - promised) == [], "an addition: run `python -m tests.contract.openapi_facts`"


@pytest.mark.parametrize(
    "change",
    [
        lambda paths, _: paths.pop("/api/v1/runs/{run_id}/cancel"),
        lambda _, schemas: schemas["RunResultReply"]["properties"].pop("score"),
        lambda _, schemas: schemas["RunResultReply"]["properties"]["score"].update(type="string"),
        lambda _, schemas: schemas["UploadForm"]["required"].append("name"),
        lambda _, schemas: schemas["UploadForm"]["properties"]["folds"].update(default=5),
    ],
    ids=["route gone", "field gone", "type changed", "option now required", "default changed"],
)
def test_the_snapshot_shows_a_breaking_change(change):
    changed = snapshot()
    change(changed["paths"], changed["components"]["schemas"])
    assert facts(snapshot()) - facts(changed)

"""Generated requests to every route: no 500, and no reply off its schema."""

from contextlib import closing

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.site import ORIGIN, Site, blobs_csv, ok

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
EXAMPLES = 8


def stock(site):
    """The ids of one real thing of each kind, so that requests get past the 404."""
    dataset = site.api.upload()
    run = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"grid": {"k": [3]}, "reduce": ["drop3"]}))
    site.work()
    entry = ok(site.api.send_predictions(dataset["id"], "mine", site.api.true_predictions(dataset["id"], 9)))
    ok(site.api.post("suites", json={"name": "local", "datasets": [dataset["id"]]}))
    report = ok(site.api.post("reports", json={"suite": "local", "methods": ["mine"]}))
    return {
        "dataset_id": dataset["id"],
        "run_id": run["id"],
        "job_id": run["id"],
        "report_id": report["id"],
        "submission_id": entry["id"],
        "method_id": entry["method_id"],
        "token_id": ok(site.api.post("tokens", json={}))["id"],
        "reduction": "drop3",
        "name": "local",
    }


@pytest.fixture
def stocked(new_postgres_database, tmp_path):
    """An app on each kind of database, with its ids. Making up a request costs far more than answering it twice."""
    with closing(Site(f"sqlite:///{tmp_path}/db")) as one, closing(Site(new_postgres_database())) as other:
        yield [(site.app, stock(site)) for site in (one, other)]


def exercise(operation, stocked):
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from([True, True, True, False]))
    def check(case, real):
        if real:
            if isinstance(case.body, dict) and "file" in case.body:
                case.body["file"] = blobs_csv()
            if isinstance(case.query, dict) and "wait" in case.query:
                case.query["wait"] = 0.01  # no worker runs here, so a new job never ends
        for app, ids in stocked:
            if real:
                case.path_parameters = {name: ids[name] for name in case.path_parameters}
            case.call_and_validate(app=app, base_url=ORIGIN, checks=CHECKS)

    check()


def test_the_whole_api(stocked):
    app, _ = stocked[0]
    schema = schemathesis.openapi.from_dict(app.openapi())
    schema.app = app
    operations = [found.ok() for found in schema.get_all_operations()]
    assert len(operations) > 40
    # Reads first and deletions last, the dataset's last of all, so that each finds its subject.
    order = {"GET": 0, "DELETE": 2}
    for operation in sorted(operations, key=lambda o: (order.get(o.method.upper(), 1), "datasets" in o.path)):
        exercise(operation, stocked)

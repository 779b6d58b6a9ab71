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


@pytest.fixture(scope="module")
def stocked(new_database):
    """A service, and the ids of one real thing of each kind, so that requests get past the 404."""
    with closing(Site(new_database())) as site:
        dataset = site.api.upload()
        run = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"grid": {"k": [3]}, "reduce": ["drop3"]}))
        site.work()
        entry = ok(site.api.send_predictions(dataset["id"], "mine", site.api.true_predictions(dataset["id"], 9)))
        ok(site.api.post("suites", json={"name": "local", "datasets": [dataset["id"]]}))
        report = ok(site.api.post("reports", json={"suite": "local", "methods": ["mine"]}))
        yield (
            site,
            {
                "dataset_id": dataset["id"],
                "run_id": run["id"],
                "job_id": run["id"],
                "report_id": report["id"],
                "submission_id": entry["id"],
                "method_id": entry["method_id"],
                "token_id": ok(site.api.post("tokens", json={}))["id"],
                "reduction": "drop3",
                "name": "local",
            },
        )


def exercise(operation, site, ids):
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
            case.path_parameters = {name: ids[name] for name in case.path_parameters}
            if isinstance(case.body, dict) and "file" in case.body:
                case.body["file"] = blobs_csv()
            if isinstance(case.query, dict) and "wait" in case.query:
                case.query["wait"] = 0.01  # no worker runs here, so a new job never ends
        case.call_and_validate(base_url=ORIGIN, checks=CHECKS)

    check()


def test_the_whole_api(stocked):
    site, ids = stocked
    schema = schemathesis.openapi.from_dict(site.app.openapi())
    schema.app = site.app
    operations = [found.ok() for found in schema.get_all_operations()]
    assert len(operations) > 40
    # Reads first and deletions last, the dataset's last of all, so that each finds its subject.
    order = {"GET": 0, "DELETE": 2}
    for operation in sorted(operations, key=lambda o: (order.get(o.method.upper(), 1), "datasets" in o.path)):
        exercise(operation, site, ids)

from tests.site import ok


def test_grid_scores_in_another_metric_than_the_datasets_say_so(site):
    dataset = site.api.upload(metric="auc", folds=3)
    run = ok(site.api.post(f"datasets/{dataset['id']}/runs", json={"grid": {"k": [1, 9], "distance": ["cosine"]}}))
    site.work()
    result, rows = ok(site.api.get(f"runs/{run['id']}"))["result"], ok(site.api.get(f"runs/{run['id']}/grid.csv"))
    assert (result["metric"], result["best_of_grid"]["metric"]) == ("auc", "brier")
    assert [row["metric"] for row in rows] == ["brier", "brier"]
    assert result["best_of_grid"]["score"] == min(float(row["score"]) for row in rows)
    assert "cross-validated Brier score of one fixed setting" in site.api.page(f"/datasets/{dataset['id']}").text
    assert "Cross-validated Brier score" in site.api.page(f"/datasets/{dataset['id']}/charts/curves.svg").text

from urllib.parse import unquote

from tests.site import ok


def saved_as(reply):
    assert reply.is_success, reply.text
    return unquote(reply.headers["content-disposition"].partition("UTF-8''")[2])


def test_every_kind_of_download_carries_its_datasets_name(site):
    dataset = site.api.upload(name='auto "mpg"/価格', protocol=1)
    site.work()
    entry = ok(site.api.send_predictions(dataset["id"], "my svm", site.api.true_predictions(dataset["id"], 3)))
    for path, name in (
        (dataset["links"]["folds"], "folds.csv"),
        (f"/api/v1/runs/{dataset['baseline']['id']}/grid.csv", "grid.csv"),
        (f"{entry['links']['self']}/predictions.csv", "my-svm-predictions.csv"),
        (f"{dataset['links']['page']}/leaderboard.tex", "leaderboard.tex"),
        (f"{dataset['links']['page']}/charts/intervals.svg", "intervals.svg"),
    ):
        assert saved_as(site.api.page(path)) == f"auto-mpg-価格-{name}"
    assert "content-disposition" not in site.api.page(dataset["links"]["page"]).headers
    assert "content-disposition" not in site.api.page("/static/site.css").headers

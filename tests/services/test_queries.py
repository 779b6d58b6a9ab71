from sqlalchemy import event

from tests.crowd import crowd


def query_counts(site, paths):
    counts = []

    def count(*_):
        counts[-1] += 1

    event.listen(site.service.db.read_engine, "before_cursor_execute", count)
    for path in paths:
        counts.append(0)
        assert site.api.page(path).status_code == 200
    return counts


def test_the_boards_ask_no_more_queries_as_the_rows_grow(make_site):
    small, large = make_site(), make_site()
    few, many = query_counts(small, crowd(small, 3, 2)), query_counts(large, crowd(large, 60, 12))
    assert min(few) > 0
    assert many == few

"""A stand-in for OpenML on loopback. Its replies have the elements of the real REST API's, and invented data."""

import gzip
import hashlib
import io
import threading
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd

TASK_TYPES = {"Supervised Classification": 1, "Supervised Regression": 2, "Clustering": 5}


def elements(**children):
    """A list gives an element for each of its values, and None gives none."""
    pairs = [(tag, one) for tag, value in children.items() for one in (value if isinstance(value, list) else [value])]
    return "".join(f"<oml:{tag}>{escape(str(value))}</oml:{tag}>" for tag, value in pairs if value is not None)


def document(root, body):
    return f'<oml:{root} xmlns:oml="http://openml.org/openml">{body}</oml:{root}>'.encode()


@dataclass
class Task:
    id: int
    name: str
    frame: pd.DataFrame
    target: str
    fold_of: np.ndarray
    """(repeats, rows), with -1 for a row that is never tested."""
    type: str = "Supervised Classification"
    measure: str | None = None
    form: str = "ARFF"
    """Or Sparse_ARFF, or Parquet."""
    about: dict = field(default_factory=dict)
    claimed_shape: tuple[int, int] | None = None
    untrained: int = 0
    """So many of each fold's training rows are not listed."""

    def levels(self, name):
        return list(self.frame[name].cat.categories) if self.frame[name].dtype == "category" else None

    def arff(self):
        kinds = {
            name: "{" + ",".join(levels) + "}" if (levels := self.levels(name)) else "NUMERIC" for name in self.frame
        }
        head = f"@RELATION {self.name}\n" + "".join(f"@ATTRIBUTE {name} {kind}\n" for name, kind in kinds.items())
        if self.form != "Sparse_ARFF":
            return f"{head}@DATA\n{self.frame.to_csv(header=False, index=False, na_rep='?')}".encode()
        rows = (",".join(f"{at} {v}" for at, v in enumerate(row) if v not in (0, "0")) for row in self.frame.to_numpy())
        return (f"{head}@DATA\n" + "".join(f"{{{row}}}\n" for row in rows)).encode()

    def splits(self):
        lines = ["@relation splits", "@attribute type {TRAIN,TEST}"]
        lines += [*(f"@attribute {name} numeric" for name in ("rowid", "repeat", "fold")), "@data"]
        for repeat, folds in enumerate(self.fold_of):
            for fold in range(folds.max() + 1):
                lines += [f"TRAIN,{row},{repeat},{fold}" for row in np.flatnonzero(folds != fold)[self.untrained :]]
                lines += [f"TEST,{row},{repeat},{fold}" for row in np.flatnonzero(folds == fold)[::-1]]
        return "\n".join(lines).encode()

    def replies(self, site):
        data_id, arff = self.id + 1000, self.arff()
        paths = {
            "arff": f"/data/v1/download/{data_id}/{self.name}.arff",
            "parquet": f"/datasets/0000/{data_id}/dataset_{data_id}.pq",
            "splits": f"/api_splits/get/{self.id}/Task_{self.id}_splits.arff",
        }
        counts = {"number_repeats": len(self.fold_of), "number_folds": self.fold_of.max() + 1}
        inputs = {
            "source_data": ("data_set", elements(data_set_id=data_id, target_feature=self.target)),
            "estimation_procedure": (
                "estimation_procedure",
                elements(id=1, type="crossvalidation", data_splits_url=site + paths["splits"])
                + "".join(f'<oml:parameter name="{name}">{count}</oml:parameter>' for name, count in counts.items()),
            ),
            "evaluation_measures": ("evaluation_measures", elements(evaluation_measure=self.measure or "")),
        }
        task = elements(task_id=self.id, task_type_id=TASK_TYPES[self.type], task_type=self.type) + "".join(
            f'<oml:input name="{name}"><oml:{tag}>{body}</oml:{tag}></oml:input>'
            for name, (tag, body) in inputs.items()
        )
        description = elements(
            id=data_id,
            name=self.name,
            version=1,
            format="Sparse_ARFF" if self.form == "Sparse_ARFF" else "ARFF",
            url=site + paths["arff"],
            parquet_url=site + paths["parquet"] if self.form == "Parquet" else None,
            default_target_attribute=self.target,
            md5_checksum=hashlib.md5(arff).hexdigest(),
            **self.about,
        )
        features = (
            elements(index=at, name=name, data_type="nominal" if levels else "numeric", nominal_value=levels)
            for at, (name, levels) in enumerate((name, self.levels(name)) for name in self.frame)
        )
        shape = zip(("NumberOfInstances", "NumberOfFeatures"), self.claimed_shape or self.frame.shape, strict=True)
        qualities = "".join(f"<oml:quality>{elements(name=name, value=size)}</oml:quality>" for name, size in shape)
        parquet = io.BytesIO()
        self.frame.astype({name: "uint8" for name in self.frame if self.levels(name)}).to_parquet(parquet)
        return {
            f"/api/v1/xml/task/{self.id}": document("task", task),
            f"/api/v1/xml/data/{data_id}": document("data_set_description", description),
            f"/api/v1/xml/data/features/{data_id}": document(
                "data_features", "".join(f"<oml:feature>{feature}</oml:feature>" for feature in features)
            ),
            f"/api/v1/xml/data/qualities/{data_id}": document("data_qualities", qualities),
            paths["splits"]: self.splits(),
            **({paths["parquet"]: parquet.getvalue()} if self.form == "Parquet" else {paths["arff"]: arff}),
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        self.server.queries.append(self.path.partition("?")[2])
        if any(part in path for part in self.server.silent_on):
            self.server.closing.wait(60)
            return
        if any(part in path for part in self.server.misdirecting_on):
            self.send_response(302)
            self.send_header("Location", f"unknown:/{self.path}")
            self.end_headers()
            return
        body = self.server.replies.get(path)
        self.send_response(412 if body is None else 200)
        body = body or document("error", elements(code=151, message="Unknown task"))
        if path.startswith("/datasets"):  # the Parquet files are in an S3 store
            self.send_header("ETag", '"1"')
            self.send_header("Last-Modified", formatdate(0, usegmt=True))
        else:
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class OpenMLSite(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api = f"{self.url}/api/v1/xml"
        self.asked, self.replies = [], {"/datasets": b"<LocationConstraint/>"}
        self.queries, self.silent_on, self.misdirecting_on, self.closing = [], [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def add(self, *tasks):
        for task in tasks:
            self.replies |= task.replies(self.url)

    def add_suite(self, suite_id, alias, task_ids):
        body = elements(id=suite_id, alias=alias, main_entity_type="task", name="A suite", description="Invented.")
        body += elements(visibility="public", status="active", creation_date="2020-01-01T00:00:00", creator=1)
        reply = document("study", f"{body}<oml:tasks>{elements(task_id=task_ids)}</oml:tasks>")
        self.replies |= {f"/api/v1/xml/study/{name}": reply for name in (suite_id, alias)}

"""An OpenAPI document as a set of facts that programs may rely on. A fact that goes is a breaking change.

`python -m tests.contract.openapi_facts` refreshes the snapshot after an addition.
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path

from tests.site import Site

SNAPSHOT = Path(__file__).with_name("openapi.json")


def _schema_facts(document, schema, where, sent):
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for choice in schema.get("anyOf", ()):
        yield from _schema_facts(document, choice, where, sent)
    if "type" in schema and (sent or schema["type"] != "null"):
        yield f"{where} may be {schema['type']}"
    for value in schema.get("enum", ()):
        yield f"{where} may be {value!r}"
    if sent and "default" in schema:
        yield f"{where} defaults to {schema['default']!r}"
    if sent and "properties" in schema:
        yield f"{where} requires {sorted(schema.get('required', ()))}"
    if not sent:
        yield from (f"{where}.{name} is always there" for name in schema.get("required", ()))
    for name, field in schema.get("properties", {}).items():
        yield from _schema_facts(document, field, f"{where}.{name}", sent)
    if "items" in schema:
        yield from _schema_facts(document, schema["items"], f"{where}[]", sent)


def _operation_facts(document, operation, route):
    parameters = operation.get("parameters", ())
    yield f"{route} requires {sorted(each['name'] for each in parameters if each['required'])}"
    for parameter in parameters:
        yield from _schema_facts(document, parameter["schema"], f"{route} ?{parameter['name']}", True)
    for status, message in [("body", operation.get("requestBody", {})), *operation["responses"].items()]:
        if message:
            yield f"{route} has {status}"
        for media_type, content in message.get("content", {}).items():
            where = f"{route} {status} {media_type}"
            yield from _schema_facts(document, content.get("schema", {}), where, status == "body")


def facts(document):
    return {
        fact
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        for fact in _operation_facts(document, operation, f"{method.upper()} {path}")
    }


def current_document():
    with tempfile.TemporaryDirectory() as folder, closing(Site(f"sqlite:///{folder}/empty.sqlite3")) as site:
        return site.app.openapi()


if __name__ == "__main__":
    SNAPSHOT.write_text(json.dumps(current_document(), indent=1, ensure_ascii=False) + "\n")

"""The API reference, drawn from the OpenAPI document."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from markupsafe import Markup

from beatknn.web.pages.rendering import render_page

router = APIRouter()

Schema = dict[str, Any]
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to", "exclusiveMaximum": "below"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: Markup
    required: bool
    default: str | None
    description: str


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _kind(schema: Schema) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#schema-{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" or ").join(map(_kind, schema["anyOf"]))
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return Markup(" or ").join(Markup("<code>{}</code>").format(_literal(value)) for value in values)
    if "prefixItems" in schema:
        return Markup("[{}]").format(Markup(", ").join(map(_kind, schema["prefixItems"])))
    if "items" in schema:
        return Markup("list of {}").format(_kind(schema["items"]))
    if isinstance(schema.get("additionalProperties"), dict):
        return Markup("map of {}").format(_kind(schema["additionalProperties"]))
    if "contentMediaType" in schema or schema.get("format") == "binary":
        return Markup("file")
    bounds = (f"{word} {schema[key]:,.16g}" for key, word in _BOUNDS.items() if key in schema)
    return Markup(" ").join([schema.get("format") or schema.get("type", "any"), *bounds])


def _field(name: str, schema: Schema, required: bool) -> Field:
    default = None if schema.get("default") is None else _literal(schema["default"])
    return Field(name, _kind(schema), required, default, schema.get("description", ""))


def _properties(schema: Schema) -> list[Field]:
    required = schema.get("required", [])
    return [_field(name, part, name in required) for name, part in schema.get("properties", {}).items()]


def _resolved(schema: Schema, schemas: dict[str, Schema]) -> Schema:
    """An optional body is its model or null."""
    reference = schema.get("anyOf", [schema])[0].get("$ref")
    return schemas[reference.rpartition("/")[2]] if reference else schema


def _replies(operation: Schema) -> Iterator[tuple[str, Markup]]:
    for status, reply in sorted(operation["responses"].items()):
        if status.startswith("2"):
            media, content = next(iter(reply.get("content", {"no content": {}}).items()))
            yield status, _kind(content["schema"]) if media == "application/json" else Markup.escape(media)


def _operations(document: Schema) -> dict[str, list[Schema]]:
    by_tag = defaultdict(list)
    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            bodies = operation.get("requestBody", {}).get("content", {})
            by_tag[operation["tags"][0]].append(
                {
                    "id": operation["operationId"],
                    "verb": verb.upper(),
                    "path": path,
                    "description": operation.get("description", ""),
                    "query": [
                        _field(parameter["name"], parameter["schema"], parameter["required"])
                        for parameter in operation.get("parameters", [])
                        if parameter["in"] == "query"
                    ],
                    "bodies": {
                        media: _properties(_resolved(body["schema"], document["components"]["schemas"]))
                        for media, body in bodies.items()
                    },
                    "replies": list(_replies(operation)),
                }
            )
    return dict(sorted(by_tag.items(), key=lambda group: group[0] == "Operations"))


@router.get("/docs")
def reference_page(request: Request) -> Response:
    document = request.app.openapi()
    schemas = [
        (name, schema.get("description", ""), _properties(schema))
        for name, schema in document["components"]["schemas"].items()
    ]
    return render_page(request, "reference.html", about=document["info"], groups=_operations(document), schemas=schemas)

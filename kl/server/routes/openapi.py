"""The OpenAPI 3.1 description, made from the routes themselves."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from kl.server.routes.routing import JSON, STATE_NAME, Route
from kl.server.services.locking.locks import LockInfo

Json = dict[str, Any]
_METHODS = ("get", "post", "put", "delete")
_STRING = {"type": "string"}
_STATE_DOCUMENT = {"type": "object", "description": "A state document, as `terraform state pull` prints it."}
_REACH = {
    "state": "Needs the {role} role on the state.",
    "prefix": "Needs the {role} role, and keeps to the prefixes where the token has it.",
    "platform": "Needs the {role} role on the whole server.",
    "public": "Needs no token.",
}


class Problem(msgspec.Struct):
    """`message` gives the cause and `hint` the next step. Only `code` is meant for programs."""

    code: str
    message: str
    hint: str
    details: dict[str, Any]


class Failure(msgspec.Struct):
    error: Problem


def describe(routes: Sequence[Route], version: str) -> Json:
    endpoints = [route.endpoint for route in routes if route.endpoint]
    shapes = [Failure, LockInfo, *(shape for e in endpoints for shape in (e.request, e.reply) if shape is not bytes)]
    references, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    known = dict(zip(shapes, references, strict=True)) | {bytes: _STATE_DOCUMENT}
    paths: dict[str, Json] = {}
    for route in routes:
        item, operation = paths.setdefault(route.path, {}), _operation(route, known, schemas)
        if route.method.lower() in _METHODS:
            item[route.method.lower()] = operation
        else:  # OpenAPI 3.1 has no place for LOCK and UNLOCK.
            item.setdefault("x-additionalOperations", {})[route.method] = operation
    security = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "basic": {"type": "http", "scheme": "basic", "description": "Any user name, and the token as the password."},
    }
    document: Json = _portable(
        {
            "openapi": "3.1.0",
            "info": {"title": "KiloLock", "version": version},
            "paths": dict(sorted(paths.items())),
            "components": {"schemas": schemas, "securitySchemes": security},
        }
    )
    return document


def _operation(route: Route, known: dict[Any, Json], schemas: Json) -> Json:
    endpoint = route.endpoint
    success: Json = {"description": "Success"}
    parameters = [{"name": name, "in": "query", "schema": _STRING} for name in route.parameters]
    operation: Json = {
        "operationId": "_".join(re.findall(r"[a-z0-9]+", f"{route.method.lower()} {route.path}")),
        "summary": route.summary,
        "description": _REACH[route.reach].format(role=route.role),
        "security": [] if route.reach == "public" else [{"bearer": []}, {"basic": []}],
        "parameters": parameters,
        "responses": {"200": success, "default": {"description": "A refusal or failure", **_content(known[Failure])}},
    }
    for parameter in re.findall(r"{(\w+)}", route.path.removesuffix(STATE_NAME)):
        operation["parameters"].append({"name": parameter, "in": "path", "required": True, "schema": _STRING})
    if route.path.endswith(STATE_NAME):
        name = {"name": "name", "in": "path", "required": True, "schema": _STRING}
        operation["parameters"].append(name | {"description": "[[tenant/]environment/]name, its slashes unescaped"})
        if route.method == "GET":
            success |= _content(_STATE_DOCUMENT)
    if route.body != "none":
        shape = {"state": bytes, "lock": LockInfo, "message": endpoint and endpoint.request}.get(route.body)
        operation["requestBody"] = {"required": route.body != "lock", **_content(known.get(shape, {}))}
    if endpoint:
        success |= _content(known[endpoint.reply])
        request = schemas[known[endpoint.request]["$ref"].rpartition("/")[2]]
        if "description" in request:
            operation["description"] += f"\n\n{request['description']}"
        for field, schema in request["properties"].items() if endpoint.uses_query else ():
            place = {"name": field, "in": "query", "required": field in request["required"]}
            operation["parameters"].append(place | {"schema": schema})
    return operation


def _content(schema: Json) -> Json:
    return {"content": {JSON: {"schema": schema}}}


def _portable(value: Any) -> Any:
    """JSON Schema's patterns are JavaScript's, which lack Python's anchors."""
    if isinstance(value, list):
        return [_portable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(pattern := value.get("pattern"), str):
        return value | {"pattern": pattern.replace(r"\A", "^").replace(r"\Z", "$")}
    return {key: _portable(item) for key, item in value.items()}

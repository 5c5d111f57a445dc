"""A program written against the release keeps working."""

import json

from tests.release import interface
from tests.support.release import ADMIN_TOKEN, LATEST
from tests.support.server import Server

THEN = LATEST.recorded("interface.json")
# Only the binary under the first release of kl called this.
REMOVED_ROUTES = {("GET", "/v1/slices/{name}")}


def test_released_commands_and_flags_remain():
    for name, then in THEN["commands"].items():
        now = interface.parameters_of(name)
        # Every flag takes one dash or two.
        before, after = ({(flag.lstrip("-"), kind) for flag, kind in each["flags"].items()} for each in (then, now))
        assert before <= after, name
        assert set(then["variables"]) <= set(now["variables"]), name
        assert now["arguments"] >= then["arguments"], name
        assert now["required"] <= then["required"], name


def test_released_python_names_remain():
    import kl

    for name, then in THEN["python"].items():
        now = interface.shape_of(getattr(kl, name))
        assert [each for each in then if each not in now] == [], name
        if name.islower():
            positional = [each for each in then if each[1] != "KEYWORD_ONLY"]
            assert now[: len(positional)] == positional, name
            assert [each for each in now if each not in then and each[2]] == [], f"{name} needs a new argument"


class Schemas:
    """Compares a message's schema in the released OpenAPI document with today's."""

    def __init__(self, then, now):
        self.then, self.now, self.seen = then, now, set()

    @staticmethod
    def choices(schema, document):
        if "$ref" in schema:
            return Schemas.choices(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
        if "anyOf" in schema:
            return [choice for each in schema["anyOf"] for choice in Schemas.choices(each, document)]
        return [schema]

    def breaks(self, then, now, place, is_request):
        key = json.dumps([then, now, is_request])
        if key in self.seen:
            return
        self.seen.add(key)
        today = {str(each.get("type")): each for each in self.choices(now, self.now)}
        for old in self.choices(then, self.then):
            new = today.get(str(old.get("type")))
            if new is None:
                yield f"{place} is no longer {old.get('type')}"
                continue
            old_required, new_required = set(old.get("required", [])), set(new.get("required", []))
            if is_request and new_required - old_required:
                yield f"{place} now needs {new_required - old_required}"
            if "enum" in new and set(old.get("enum", [])) - set(new["enum"]):
                yield f"{place} has lost a value"
            if "items" in old and isinstance(old["items"], dict):
                yield from self.breaks(old["items"], new.get("items", {}), f"{place}[]", is_request)
            for name, field in old.get("properties", {}).items():
                if name in new.get("properties", {}):
                    yield from self.breaks(field, new["properties"][name], f"{place}.{name}", is_request)
                else:
                    yield f"{place}.{name} is gone"


def operations(document):
    for path, item in document["paths"].items():
        methods = item | item.get("x-additionalOperations", {})
        methods.pop("x-additionalOperations", None)
        yield from (((method.upper(), path), operation) for method, operation in methods.items())


def schema_of(message):
    return next(iter(message.get("content", {"": {}}).values())).get("schema", {})


def test_released_routes_and_their_fields_remain(tmp_path):
    LATEST.unpack_database("clear.db.gz", tmp_path / "data")
    with Server(tmp_path, token=ADMIN_TOKEN) as server:
        then, now = LATEST.recorded("openapi.json"), server.http.get("/openapi.json").json()
        today, schemas, broken = dict(operations(now)), Schemas(then, now), []
        for (method, path), old in operations(then):
            if old.get("deprecated") or (method, path) in REMOVED_ROUTES:
                continue
            # The document is made from the table that routes requests, so a route that it lists is served.
            assert (method, path) in today
            new = today[method, path]
            old_parameters, new_parameters = ({p["name"]: p for p in each.get("parameters", [])} for each in (old, new))
            assert old_parameters.keys() <= new_parameters.keys(), (method, path)
            for name, parameter in new_parameters.items():
                assert not parameter.get("required") or old_parameters[name]["required"], (method, path, name)
            old_body, new_body = (schema_of(each.get("requestBody", {})) for each in (old, new))
            if "requestBody" in old:
                broken += schemas.breaks(old_body, new_body, f"{method} {path} request", is_request=True)
            else:
                assert not new.get("requestBody", {}).get("required"), (method, path)
            old_reply, new_reply = (schema_of(each["responses"]["200"]) for each in (old, new))
            broken += schemas.breaks(old_reply, new_reply, f"{method} {path} reply", is_request=False)
        assert broken == []

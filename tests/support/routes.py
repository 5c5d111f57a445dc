"""Every route, with who may call it and a well-formed request. It is kept by hand, as a check on the source."""

import json

from kl.core.api.slices import LINEAGE_PREFIX
from kl.core.workspaces import BASE_PATH, DISCOVERY_PATH
from kl.server.routes.routing import all_routes
from tests.support.remote import block, document

ALL_ROUTES = {f"{route.method} {route.path}": route for route in all_routes()}
# The cloud protocol has replies of its own shape, and its table is in tests/server/cloud/test_roles.py.
CLOUD_ROUTES = {key: route for key, route in ALL_ROUTES.items() if route.path.startswith((BASE_PATH, DISCOVERY_PATH))}
ROUTES = {key: route for key, route in ALL_ROUTES.items() if key not in CLOUD_ROUTES}
STATE = "{state}"
LOCK = {"ID": "hold", "Operation": "OperationTypePlan", "Info": "", "Who": "ann@laptop", "Version": "1.9.8"}
SCOPE = {
    "slice": {
        "lineage": f"{LINEAGE_PREFIX}0123abcd",
        "state_lineage": "main",
        "version": 1,
        "units": ["terraform_data.r"],
    },
    "reads": [],
    "writes": ["terraform_data.r"],
    "removes": [],
}
_RULE = {"name": "rule", "issuer": "github", "audience": "kl", "claims": {"repository": "a/b"}, "role": "read"}
_REVIEW = {
    "plan_digest": "0" * 64,
    "base_version": 1,
    "summary": {"has_changes": True, "headline": "1 to create.", "counts": {"create": 1}, "changes": []},
}
_SSO = {
    "issuer": "http://127.0.0.1:1",
    "client_id": "kl",
    "public_url": "http://127.0.0.1:1",
    "groups": {"ops": [{"role": "read", "prefix": "acme"}]},
}

# The least role, how far the route reaches, and the fields beside the state's name.
RULES = {
    "GET /healthz": (None, "public", {}),
    "GET /readyz": (None, "public", {}),
    "GET /versionz": (None, "public", {}),
    "GET /metrics": (None, "public", {}),
    "GET /openapi.json": (None, "public", {}),
    "POST /v1/oidc/exchange": (None, "public", {"id_token": "none"}),
    "GET /v1/api/whoami": ("outputs", "prefix", {}),
    "POST /v1/api/run-tokens/issue": ("outputs", "prefix", {}),
    "POST /v1/api/run-tokens/renew": ("outputs", "prefix", {"id": "none"}),
    "POST /v1/api/run-tokens/end": ("outputs", "prefix", {"id": "none"}),
    "GET /v1/outputs/{name}": ("outputs", "state", {}),
    "GET /v1/states/{name}": ("read", "state", {}),
    "POST /v1/api/slices/blocks": ("read", "state", {"version": 1, "within": ["terraform_data.r"]}),
    "GET /v1/api/slices/graph": ("read", "state", {}),
    "GET /v1/api/states": ("read", "prefix", {"prefix": STATE}),
    "GET /v1/api/states/head": ("read", "state", {}),
    "GET /v1/api/states/document": ("read", "state", {"version": 1}),
    "GET /v1/api/states/status": ("read", "state", {}),
    "GET /v1/api/states/links": ("read", "prefix", {}),
    "GET /v1/api/states/readers": ("read", "state", {}),
    "GET /v1/api/states/public-outputs": ("outputs", "state", {}),
    "GET /v1/api/states/history": ("read", "state", {}),
    "POST /v1/api/states/diff": ("read", "state", {"before": 0, "after": 1}),
    "GET /v1/api/states/impact": ("read", "state", {"address": "terraform_data.r"}),
    "POST /v1/api/states/preview-rollback": ("read", "state", {"version": 1}),
    "POST /v1/api/states/roll-back": ("apply", "state", {"version": 1, "expected_version": 1, "operation": "rollback"}),
    "POST /v1/api/states/move": (
        "apply",
        "state",
        {"address": "terraform_data.r", "to_state": f"{STATE}-other", "to_address": "terraform_data.s"},
    ),
    "POST /v1/api/states/query": ("read", "prefix", {"state": STATE, "show": ["*"]}),
    "POST /v1/api/states/secrets": ("read", "prefix", {"state": STATE}),
    "GET /v1/api/locks": ("read", "prefix", {"state_name": STATE}),
    "GET /v1/api/quota/remaining": ("read", "state", {}),
    "POST /v1/api/coverage": ("read", "prefix", {"guards": []}),
    "GET /v1/api/rules": ("read", "prefix", {}),
    "GET /v1/api/quota/limits": ("read", "prefix", {}),
    "GET /v1/api/reviews": ("read", "prefix", {"state_name": STATE}),
    "GET /v1/api/reviews/required": ("read", "state", {}),
    "GET /v1/api/reviews/show": ("read", "prefix", {"id": "none"}),
    "POST /v1/api/reviews/register": ("plan", "state", _REVIEW),
    "POST /v1/api/reviews/register-set": (
        "plan",
        "prefix",
        {"plans": [_REVIEW | {"state_name": STATE, "plan_digest": "1" * 64}]},
    ),
    "POST /v1/api/reviews/approve": ("apply", "prefix", {"id": "none"}),
    "POST /v1/api/reviews/reject": ("apply", "prefix", {"id": "none"}),
    "GET /v1/api/kept": ("read", "state", {}),
    "GET /v1/api/kept/document": ("read", "state", {"id": 1}),
    "GET /v1/api/kept/preview": ("read", "state", {"id": 1}),
    "LOCK /v1/states/{name}": ("plan", "state", {}),
    "UNLOCK /v1/states/{name}": ("plan", "state", {}),
    "POST /v1/state-lock/{name}": ("plan", "state", {}),
    "POST /v1/state-unlock/{name}": ("plan", "state", {}),
    "POST /v1/api/runs/start": ("plan", "state", {"id": "hold", "operation": "plan", "scope": SCOPE}),
    "POST /v1/api/runs/renew": ("plan", "state", {"id": "hold"}),
    "POST /v1/api/runs/end": ("plan", "state", {"id": "hold"}),
    "POST /v1/api/quota/check": ("plan", "state", {"planned_resource_delta": 1}),
    "POST /v1/api/quota/check-set": (
        "plan",
        "prefix",
        {"checks": [{"state_name": STATE, "planned_resource_delta": 1}]},
    ),
    "GET /v1/api/drift/unaccepted": ("read", "state", {}),
    "POST /v1/api/drift/unaccepted": ("plan", "state", {}),
    "POST /v1/api/drift/accept": ("apply", "state", {"keys": []}),
    "POST /v1/api/drift": ("plan", "state", {"status": "clean"}),
    "POST /v1/api/baseline/compare": ("plan", "state", {"blocks": [["terraform_data.r", "AAAA"]]}),
    "POST /v1/api/baseline/instances": ("plan", "state", {"recorded": "AAAA", "values": {"a": "AAAA"}}),
    "POST /v1/api/runs/begin-apply": ("apply", "state", {"run_id": "hold", "creates": ["terraform_data.r"]}),
    "POST /v1/api/runs/dismiss": ("apply", "state", {"run_id": "hold"}),
    "POST /v1/api/baseline/pinned": ("plan", "state", {"local_key": "AAAA", "files_key": "AAAA"}),
    "POST /v1/api/baseline/undone": ("plan", "state", {"edits": {}}),
    "POST /v1/api/baseline/failed": ("apply", "state", {"run_id": "hold", "addresses": ["terraform_data.r"]}),
    "POST /v1/api/baseline/record": ("apply", "state", {"run_id": "hold", "converged": {"blocks": [], "sources": []}}),
    "POST /v1/states/{name}": ("apply", "state", {}),
    "PUT /v1/states/{name}": ("apply", "state", {}),
    "POST /v1/slices/{name}": ("apply", "state", {"run": "hold"}),
    "PUT /v1/api/states/document": ("apply", "state", {"expected_version": 1, "operation": "import"}),
    "POST /v1/api/soft-locks/take": ("apply", "state", {"id": "hold"}),
    "POST /v1/api/soft-locks/release": ("apply", "state", {"id": "hold"}),
    "POST /v1/api/locks/force-unlock": ("apply", "state", {"id": "hold"}),
    "POST /v1/api/quota/release": ("apply", "state", {"id": "hold"}),
    "POST /v1/api/kept/accept": ("apply", "state", {"id": 1}),
    "POST /v1/api/kept/discard": ("apply", "state", {"id": 1}),
    "PUT /v1/api/kept/file": ("apply", "state", {}),
    "DELETE /v1/states/{name}": ("admin", "state", {}),
    "POST /v1/admin/states/delete": ("admin", "state", {"expected_version": 1}),
    "POST /v1/admin/quota/set": ("admin", "prefix", {"path": STATE, "hard": 100}),
    "POST /v1/admin/rules/set": ("admin", "prefix", {"path": STATE, "max_destroy": 100}),
    "POST /v1/admin/rules/unset": ("admin", "prefix", {"path": STATE, "all": True}),
    "POST /v1/admin/quota/unset": ("admin", "prefix", {"path": STATE}),
    "GET /v1/admin/tokens": ("admin", "prefix", {"all": True}),
    "POST /v1/admin/tokens/create": ("admin", "prefix", {"name": "made", "role": "read", "scope": STATE}),
    "POST /v1/admin/tokens/revoke": ("admin", "prefix", {"name": "made"}),
    "POST /v1/admin/tokens/revoke-person": ("admin", "platform", {"person": "nobody@example.com"}),
    "GET /v1/admin/oidc/rules": ("admin", "prefix", {}),
    "POST /v1/admin/oidc/rules/add": ("admin", "prefix", _RULE | {"scope": STATE}),
    "POST /v1/admin/oidc/rules/remove": ("admin", "prefix", {"name": "rule"}),
    "GET /v1/admin/webhooks": ("admin", "prefix", {}),
    # With no address, so that no test adds a webhook that would be called.
    "POST /v1/admin/webhooks/add": ("admin", "prefix", {"name": "hook", "url": "", "scope": STATE}),
    "POST /v1/admin/webhooks/remove": ("admin", "prefix", {"name": "absent"}),
    "POST /v1/admin/webhooks/test": ("admin", "prefix", {"name": "absent"}),
    "POST /v1/admin/webhooks/retry": ("admin", "prefix", {"name": "absent"}),
    "GET /v1/admin/webhooks/deliveries": ("admin", "prefix", {"name": "absent"}),
    "GET /v1/admin/audit": ("admin", "prefix", {"state": STATE}),
    "POST /v1/login/start": (None, "public", {}),
    "POST /v1/login/collect": (None, "public", {"secret": "none"}),
    "POST /v1/api/console/link": ("outputs", "prefix", {}),
    "GET /v1/admin/sso": ("admin", "platform", {}),
    "POST /v1/admin/sso/set": ("admin", "platform", _SSO),
    "POST /v1/admin/sso/unset": ("admin", "platform", {}),
    "GET /v1/api/platform/iac-versions": ("admin", "platform", {}),
}
CONTENT = document(2, block("r", 2), outputs={"o": "text"})


def fields_of(key, state):
    fields = json.loads(json.dumps(RULES[key][2]).replace(STATE, json.dumps(state)[1:-1]))
    return fields | ({"state_name": state} if RULES[key][1] == "state" and ROUTES[key].endpoint else {})


def send(server, token, key, state, fields=None, content=None):
    """`fields` replaces the table's, and `content` the body."""
    route, fields = ROUTES[key], fields_of(key, state) if fields is None else fields
    usual = {"none": None, "lock": json.dumps(LOCK), "message": json.dumps(fields), "state": CONTENT}[route.body]
    if route.method == "DELETE" and route.body == "lock":
        usual = None  # With a lock as its body it would be an unlock.
    return server.http.request(
        route.method,
        route.path.replace("{name}", state),
        params=None if route.body == "message" else fields,
        content=usual if content is None else content,
        auth=("kl", token) if token else None,
    )

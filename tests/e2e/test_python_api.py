import re
import sys
from pathlib import Path

import pytest

import kl
from tests.support.plans import EXPECTED, PLANS, recorded
from tests.support.processes import run
from tests.support.stack import resources

CREATE = PLANS / "create.terraform-1.15.5.json"
MANUAL = Path(__file__).parents[2] / "docs" / "formats.md"


def test_importing_kl_loads_nothing_else(tmp_path):
    script = "import sys; known = set(sys.modules); import kl; print(*set(sys.modules) - known)"
    assert run([sys.executable, "-c", script], cwd=tmp_path, env={}).stdout == "kl\n"


def test_every_public_name_exists_and_is_in_the_manual():
    for name in kl.__all__:
        assert getattr(kl, name).__name__ == name
        assert re.search(rf"`(kl\.)?{name}\b", MANUAL.read_text()), name
    assert not hasattr(kl, "read_plan")


def test_a_plan_is_a_path_or_its_content():
    projections = {kl.project_plan(plan) for plan in (CREATE, str(CREATE), CREATE.read_bytes(), CREATE.read_text())}
    (projection,) = projections
    assert projection.delta == projection.counts.create == EXPECTED[CREATE.name]["delta"]
    with pytest.raises(kl.InvalidInputError, match=r"missing\.json cannot be read"):
        kl.project_plan("missing.json")


def test_the_server_arrives_at_what_every_recorded_apply_left(server, tenant):
    for number, (name, case) in enumerate(EXPECTED.items()):
        if not case.get("refuse"):
            state = f"{tenant}/plans/{number}"
            before = recorded(name.replace(".json", ".before.tfstate"))
            server.http.post(f"/v1/states/{state}", content=before).raise_for_status()
            level = kl.check_quota(PLANS / name, state=state, server=server.url, token=server.token).state
            assert (level.current, level.planned_delta, level.projected) == (
                case["before"],
                case["delta"],
                case["after"],
            ), name


def test_room_is_reserved_and_released(server, tenant):
    where = {"state": f"{tenant}/prod/app", "server": server.url, "token": server.token}
    projection = kl.project_plan(CREATE)
    reply = kl.check_quota(projection, reserve=True, **where)
    assert kl.remaining_quota(**where).environment.reserved == projection.delta
    kl.release_quota(reply.reservation_id, **where)
    assert kl.remaining_quota(**where).environment.reserved == 0
    with pytest.raises(kl.UnauthenticatedError):
        kl.remaining_quota(**where | {"token": "wrong"})


def test_the_manuals_example_runs_in_a_stack(make_stack, server):
    stack = make_stack(resources(3))
    stack.tf("plan", "-out=plan.out")
    server.limit(stack.state, hard=2)
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    result = run([sys.executable, "-c", example], cwd=stack.directory, env=stack.env, expect=1)
    assert (result.stdout, result.stderr) == ("+3, leaving 3\n", "state, all types: 3 of 2\n")

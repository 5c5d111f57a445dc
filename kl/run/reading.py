"""Reading the plan that a run has made or was given."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from kl.core.addresses import block_address
from kl.core.state import remote_state
from kl.core.state.model import decode
from kl.plan.model import Plan
from kl.run import wiring
from kl.run.job import Job
from kl.run.results import Planned
from kl.terraform.driver import Terraform
from kl.terraform.plan_reader import PlanSource
from kl.terraform.planfile import PlanFile


def inspect(job: Job, terraform: Terraform, path: Path) -> Plan:
    return PlanSource(terraform, path, job.arguments.variables).read(job.request.plan_reader, job.context.warn)


def as_json(job: Job, planned: Planned) -> bytes:
    """It holds secrets in clear: never log, store or send it."""
    return wiring.for_show(job.context, planned.binary).show(planned.path, job.arguments.variables)


def has_changes(job: Job, plan: Plan) -> bool:
    return plan.has_changes or (job.arguments.refresh_only and bool(plan.drift))


class DataSource(NamedTuple):
    """One instance as the plan read it. `address` is its block's, and `attributes` hold secrets in clear."""

    address: str
    type: str
    attributes: dict[str, Any]


class _Instance(msgspec.Struct):
    attributes: msgspec.Raw = msgspec.Raw(b"{}")


class _Resource(msgspec.Struct):
    mode: str
    type: str
    name: str
    module: str = ""
    instances: msgspec.Raw = msgspec.Raw(b"[]")


class _State(msgspec.Struct):
    resources: list[_Resource] = []


class _ShownResource(msgspec.Struct):
    mode: str
    type: str
    name: str
    values: msgspec.Raw = msgspec.Raw(b"{}")


class _ShownModule(msgspec.Struct):
    address: str = ""
    resources: list[_ShownResource] = []
    child_modules: "list[_ShownModule]" = []


class _ShownValues(msgspec.Struct):
    root_module: _ShownModule = msgspec.field(default_factory=_ShownModule)


class _ShownState(msgspec.Struct):
    values: _ShownValues = msgspec.field(default_factory=_ShownValues)


class _ShownPlan(msgspec.Struct):
    prior_state: _ShownState = msgspec.field(default_factory=_ShownState)


def data_sources(job: Job, planned: Planned) -> list[DataSource]:
    """Only Terraform can open an encrypted plan, so for that this starts the providers."""
    if not planned.encrypted:
        state = msgspec.json.decode(PlanFile(planned.path).prior_state() or b"{}", type=_State)
        return [
            DataSource(
                block_address(each.module, "data", each.type, each.name), each.type, decode(instance.attributes) or {}
            )
            for each in state.resources
            if each.mode == "data"
            for instance in msgspec.json.decode(each.instances, type=list[_Instance])
        ]
    modules = [msgspec.json.decode(as_json(job, planned), type=_ShownPlan).prior_state.values.root_module]
    for module in modules:
        modules += module.child_modules
    return [
        DataSource(block_address(module.address, "data", each.type, each.name), each.type, _as_stored(each))
        for module in modules
        for each in module.resources
        if each.mode == "data"
    ]


def _as_stored(shown: _ShownResource) -> dict[str, Any]:
    """A state wraps the value of an attribute that may have any type. `show` does not."""
    values = decode(shown.values) or {}
    wrapped = ("outputs", "defaults", "config") if shown.type == remote_state.TYPE else ()
    return {name: {"value": value} if name in wrapped else value for name, value in values.items()}

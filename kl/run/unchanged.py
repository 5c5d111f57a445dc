"""A `--changed` run that has nothing to plan. It holds nothing, and starts no provider.

Where a file or a program needs Terraform's own words, Terraform runs on a configuration with no resources.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from kl.core.hcl_strings import quote
from kl.plan.model import Counts, Plan
from kl.run import holding, lease, wiring
from kl.run.job import Job
from kl.run.results import Outcome, Planned
from kl.scoped.selection import Nothing
from kl.state.stored import read_outputs
from kl.terraform import runner, scratch
from kl.terraform.binaries.binary import Binary
from kl.terraform.driver import Terraform
from kl.terraform.streams import Output
from kl.terraform.target_output import WithoutOutputs

_JSON_INTO = "-json-into="
_IDENTIFIER = re.compile(r"(?!for\Z)[A-Za-z_][\w-]*", re.ASCII)


def plan(job: Job, path: Path) -> Planned:
    binary = job.context.binary
    if _output_is_read(job) or job.arguments.out:
        with _without_resources(job, binary, {}) as terraform:
            if _output_is_read(job):
                job.execute(terraform, "plan", path, _flags(job), None)
            else:
                terraform.plan(path, ["-input=false"])
    return planned(job, binary, path)


def planned(job: Job, binary: Binary, path: Path) -> Planned:
    access = holding.nothing(job)
    empty = Plan(
        terraform_version=binary.version,
        changes=[],
        output_changes={},
        drift=[],
        counts=Counts(),
        has_changes=False,
        estimate=0,
        exact=access.head.resources if access.head else None,
        exact_by_type=None,
        module_calls=frozenset(),
        refreshed_objects=list,
    )
    return Planned(
        path=path, plan=empty, has_changes=False, binary=binary, encrypted=False, access=access, selection=Nothing()
    )


def apply(job: Job, outcome: Outcome) -> None:
    """An apply ends by printing the state's outputs, and tools take them from there."""
    context = job.context
    if _output_is_read(job):
        outputs = read_outputs(context.api, context.state_name) if outcome.head and outcome.head.exists else {}
        with _without_resources(job, outcome.binary, outputs) as terraform:
            terraform.plan(outcome.path, ["-input=false"])
            job.execute(terraform, "apply", outcome.path, _flags(job), None)
    if job.request.soft_lock_id:
        lease.release_plan_lock(context, job.request.soft_lock_id)


def outputs_as_printed(job: Job, binary: Binary, outputs: Mapping[str, Any]) -> list[bytes]:
    """The lines with which an apply ends, if these are the state's outputs. A -json-into file gets them at once."""
    colour = [] if job.request.stand_in else runner.colour_flags(stdout_to_stderr=job.request.stdout_to_stderr)
    flags = [flag for flag in _flags(job) if not flag.startswith(_JSON_INTO)]
    with _without_resources(job, binary, outputs) as terraform:
        for flag in (flag for flag in job.arguments.both if flag.startswith(_JSON_INTO)):
            with open(job.context.directory / flag.removeprefix(_JSON_INTO), "ab") as events:
                events.writelines(_closing_lines(terraform, [*flags, "-json"]))
        return _closing_lines(terraform, [*colour, *flags])


def _closing_lines(terraform: Terraform, flags: list[str]) -> list[bytes]:
    sink = WithoutOutputs(lambda _descriptor, _line: None)
    terraform.run(["apply", "-auto-approve", *flags], output=Output(sink=sink))
    return [line for _, line in sink.outputs]


def _output_is_read(job: Job) -> bool:
    """Whether a program expects Terraform's own report, as Terragrunt and Atlantis do."""
    return job.request.stand_in or job.arguments.json or bool(job.arguments.json_into)


def _flags(job: Job) -> list[str]:
    style = ("-json", "-no-color", "-show-sensitive")
    return ["-input=false", *(flag for flag in job.arguments.both if flag.startswith(style))]


@contextmanager
def _without_resources(job: Job, binary: Binary, outputs: Mapping[str, Any]) -> Iterator[Terraform]:
    """A configuration and a local state that agree, and hold only these `outputs` of a state document."""
    lines, values = [], {}
    for number, (name, output) in enumerate(outputs.items()):
        values[f"kl_{number}"] = output["value"]
        sensitive = "true" if output.get("sensitive") else "false"
        lines.append(f'variable "kl_{number}" {{\ntype = {_type_expression(output["type"])}\n}}')
        lines.append(f"output {quote(name)} {{\nvalue = var.kl_{number}\nsensitive = {sensitive}\n}}")
    state = {"version": 4, "terraform_version": binary.version, "serial": 1, "lineage": "kl", "outputs": outputs}
    with scratch.folder("kl-unchanged-") as folder:
        (folder / "main.tf").write_text("\n".join([*lines, ""]), encoding="utf-8")
        if outputs:
            (folder / "terraform.tfvars.json").write_bytes(msgspec.json.encode(values))
            (folder / "terraform.tfstate").write_bytes(msgspec.json.encode(state))
        yield wiring.for_show(job.context, binary).in_scratch(folder)


def _type_expression(stored: Any) -> str:
    """A type as a state spells it, in HCL. An object type can name only identifiers, so other objects are inferred."""
    match stored:
        case "string" | "number" | "bool":
            return str(stored)
        case ["list" | "set" | "map" as kind, element]:
            return f"{kind}({_type_expression(element)})"
        case ["tuple", list(elements)]:
            return f"tuple([{', '.join(map(_type_expression, elements))}])"
        case ["object", dict(attributes), *_] if all(map(_IDENTIFIER.fullmatch, attributes)):
            return f"object({{{', '.join(f'{name} = {_type_expression(each)}' for name, each in attributes.items())}}})"
    return "any"

"""Saving a set's members into its file, and taking them up from there."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kl.config.encryption import configures_encryption
from kl.config.variables import declared_variables
from kl.core.api import reviews
from kl.core.names import DEFAULT
from kl.errors import InvalidInputError
from kl.run import review
from kl.run.job import Request
from kl.stacks import set_file
from kl.stacks.finding import Finder, name_state
from kl.stacks.members import Member
from kl.stacks.model import Stack
from kl.stacks.set_file import Entry, Manifest, Planning
from kl.stacks.variables import name_in, names_in

# The run options that decide how much is planned.
_SWITCHES = ("changed", "no_slice")


def planning_of(request: Request, flags: Mapping[str, Any], members: Sequence[Member]) -> Planning:
    """The value of a secret variable is left out, as an ephemeral one must reach no file."""
    arguments = request.arguments
    given = names_in(arguments.variables)
    withheld = set[str]()
    for member in members:
        context = member.stack.context
        in_environment = {name.removeprefix("TF_VAR_") for name in context.environ if name.startswith("TF_VAR_")}
        if given or in_environment:
            # The code must tell, since a stack that waits or is unchanged has no plan to show it.
            is_encrypted = configures_encryption(context.directory, context.environ)
            for name, variable in declared_variables(context.directory, tofu=True).items():
                if (variable.is_secret or is_encrypted) if name in given else name in in_environment:
                    withheld.add(name)
    return Planning(
        variables=[each for each in arguments.variables if name_in(each) not in withheld],
        withheld=sorted(withheld),
        flags=arguments.plan,
        destroy=arguments.destroy,
        refresh_only=arguments.refresh_only,
        refresh=arguments.refresh,
        switches={name: getattr(request, name) for name in _SWITCHES if name in flags or getattr(request, name)},
    )


def planning_again(request: Request, planning: Planning) -> Request:
    """This command's own variables come last, so they win."""
    given = request.arguments
    arguments = replace(
        given,
        plan_file=None,
        variables=[*planning.variables, *given.variables],
        variables_from_environment=len(planning.variables) + len(given.variables),
        plan=planning.flags,
        destroy=planning.destroy,
        refresh_only=planning.refresh_only,
        refresh=planning.refresh,
    )
    return replace(request, arguments=arguments)


def switches_of(planning: Planning) -> dict[str, bool]:
    """Only a plan of the whole configuration can be made under --changed."""
    is_whole = not (planning.destroy or planning.refresh_only)
    return {name: on for name, on in planning.switches.items() if name in _SWITCHES and is_whole}


def missing_variables(request: Request, planning: Planning, environ: Mapping[str, str]) -> list[str]:
    given = names_in(request.arguments.variables)
    return [name for name in planning.withheld if name not in given and f"TF_VAR_{name}" not in environ]


def save(path: Path, manifest: Manifest, stacks: Sequence[Stack], members: Sequence[Member]) -> None:
    """`manifest` gets its entries here. A stack that has failed is planned again by the next run."""
    numbers, by_stack = {stack: number for number, stack in enumerate(stacks)}, {each.stack: each for each in members}
    manifest.entries = [_entry(by_stack[stack], numbers) for stack in stacks]
    plans = {numbers[each.stack]: each.plan_file for each in members if each.plan_file}
    set_file.write(
        path, manifest, {number: plan for number, plan in plans.items() if manifest.entries[number].has_plan}
    )


def _entry(member: Member, numbers: Mapping[Stack, int]) -> Entry:
    stack = member.stack
    entry = Entry(
        directory=Path(os.path.relpath(stack.directory)).as_posix(),
        workspace=stack.workspace,
        selects_workspace="TF_WORKSPACE" in stack.context.environ,
        state_name=stack.state_name,
        status="waiting",
        reads={numbers[source]: used for source, used in stack.reads.items()},
        reads_are_known=stack.reads_are_known,
        after=[numbers[each] for each in stack.after],
    )
    if member.status in ("unchanged", "planned", "applied"):
        entry.status = member.status
    elif member.plan_file and member.review:
        entry.status = "planned"
    if member.plan_file and entry.status != "waiting":
        entry.has_plan, entry.has_consent = True, member.has_consent
        entry.check, entry.altered, entry.inputs = member.check, member.altered, member.inputs
        entry.review_id = member.review.id if member.review else None
    if entry.has_plan or member.status == "waiting":
        entry.binary = stack.context.binary.family, stack.context.binary.version
    return entry


def kept_path(set_id: str, directories: Iterable[str], finder: Finder) -> Path:
    """Where a round of the set waits for its approval. Applying the set's first file again finds it there."""
    first = finder.stack(min(map(os.path.relpath, directories)), DEFAULT, selects=False)
    return review.folder_for_plans(first.context) / f"{set_id}.tfplan"


def require_directories(manifest: Manifest, source: Path) -> None:
    for entry in manifest.entries:
        if not os.path.isdir(entry.directory):
            raise InvalidInputError(
                f"{source} was made with the stack {entry.directory}, which is not a directory here.",
                "Apply it from the folder where it was made, in a checkout of the same commit.",
            )


def members_of(manifest: Manifest, plans: Mapping[int, Path], finder: Finder, source: Path) -> list[Member]:
    members: list[Member] = []
    for number, entry in enumerate(manifest.entries):
        stack = finder.stack(entry.directory, entry.workspace, selects=entry.selects_workspace, release=entry.binary)
        stack.state_name, stack.reads_are_known = entry.state_name, entry.reads_are_known
        stack.reads = {members[earlier].stack: used for earlier, used in entry.reads.items()}
        stack.after = [members[earlier].stack for earlier in entry.after]
        member = Member(stack, entry.status, plan_file=plans.get(number), has_consent=entry.has_consent)
        member.check, member.altered, member.inputs = entry.check, entry.altered, entry.inputs
        members.append(member)
    _catch_up({member: entry.review_id for member, entry in zip(members, manifest.entries, strict=True)}, source)
    return members


def _catch_up(review_ids: Mapping[Member, str | None], source: Path) -> None:
    """The server knows which plans an earlier run has applied, and which it left unfinished."""
    for member, review_id in review_ids.items():
        stack, planned_for = member.stack, member.stack.state_name
        if member.status not in ("planned", "waiting"):
            continue
        with closing(stack.context) as context:
            name_state(stack)
            if stack.state_name not in (None, planned_for):
                raise InvalidInputError(
                    f"{source} was made for {planned_for}, but {stack.label} now has {stack.state_name}.",
                    "Plan again here.",
                )
            stack.state_name = planned_for
            member.review = (
                context.api.call(reviews.SHOW, reviews.OfReview(review_id, brief=True)) if review_id else None
            )
        if member.review and member.review.status == "applied":
            member.status, member.reason, member.plan_file, member.check = "applied", "by an earlier run", None, None
        elif member.review and member.plan_file and member.review.status in ("failed", "applying"):
            member.unfinished = member.plan_file, member.inputs
            member.wait("its apply did not finish")

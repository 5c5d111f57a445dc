"""Asking the server which blocks differ from the baseline."""

from collections.abc import Iterable
from dataclasses import dataclass

from kl.changed.keyed_configuration import KeyedConfiguration, checkout_of
from kl.changed.report import Report
from kl.changed.selection import reason_for
from kl.changed.unit_code import has_conditions
from kl.client.context import Context
from kl.config.declarations import SETTINGS
from kl.config.modules import Tree
from kl.core.api import baselines
from kl.core.api.baselines import Comparison, Difference
from kl.core.slicing.units import Unit
from kl.errors import ForbiddenError, TooLargeError
from kl.terraform.backend import may_be_edited


class NoComparisonError(Exception):
    """The message is a clause that says why."""


@dataclass(frozen=True, kw_only=True)
class Differences:
    """The first three give a reason for each block. `report` has what is known before any block is chosen."""

    differing: dict[str, str]
    # These may differ, and any plan can tell.
    to_evaluate: dict[str, str]
    # These may differ, or warn, and must be in the slice.
    to_refresh: dict[str, str]
    # Those of `differing` that differ only in their `for_each`.
    for_each: list[Difference]
    # The data sources with an instance that an apply can affect.
    live_data: set[str]
    # The stored check results whose conditions are no longer in the configuration.
    dropped_checks: list[str]
    resources: int
    warns: bool
    report: Report


def compare(context: Context, keyed: KeyedConfiguration) -> Differences:
    """It takes one request. Raises NoComparisonError."""
    keys, found = keyed.keys, _ask(context, keyed)
    differing, to_evaluate, to_refresh = {}, dict[str, str](), dict[str, str]()
    for address, reason in keys.always.items():
        (to_refresh if address in keys.needs_slice else to_evaluate)[address] = reason
    backend, tree = context.backend, keyed.inputs.tree
    if backend and backend.initialized and may_be_edited(backend, tree.directory, tofu=tree.tofu_files):
        if SETTINGS not in keys.blocks:
            raise NoComparisonError("the backend block is gone")
        to_evaluate[SETTINGS] = "its backend block differs from what `init` recorded"
    for each in found.differences:
        address = each.address
        if each.cause == "unsettled":
            to_refresh[address] = reason_for(each)
        elif each.cause != "stored":
            differing[address] = reason_for(each)
        if address in keys.if_stored and (each.cause == "stored" or address in differing):
            (to_refresh if address in keys.needs_slice else to_evaluate)[address] = keys.if_stored[address]
    to_refresh |= {each: "it is not known to pass" for each in keys.checks if found.checks.get(each) != "pass"}
    for address in found.rewritten_checks:
        if _has_conditions(tree, Unit.of(address)):
            to_refresh[address] = "another run has changed its check result"
    return Differences(
        differing=differing,
        to_evaluate=to_evaluate,
        to_refresh=to_refresh,
        for_each=[each for each in found.differences if each.cause == "for_each"],
        live_data={each.address for each in found.differences if each.address in keys.live_data},
        dropped_checks=sorted(each for each in found.checks if not _has_conditions(keyed.inputs.tree, Unit.of(each))),
        resources=found.resources,
        warns=found.warns,
        report=Report(
            blocks=len(keys.blocks) - len(keys.unread),
            unread=keys.unread.keys(),
            gone=frozenset(each.address for each in found.differences if each.cause == "gone"),
            last=found.last,
            undoes={each.address: each.undoes for each in found.differences if each.undoes},
            rewritten=frozenset(each.address for each in found.differences if each.cause == "rows"),
            version=found.version,
        ),
    )


def _ask(context: Context, keyed: KeyedConfiguration) -> Comparison:
    keys = keyed.keys
    request = baselines.Compare(
        context.state_name,
        blocks=list(keys.blocks.values()),
        sources=keys.sources,
        server_url=context.server_url,
        checkout=checkout_of(context),
        report_stored=[*keys.if_stored, *keys.live_data],
    )
    try:
        found = context.api.call(baselines.COMPARE, request)
    except ForbiddenError:
        raise NoComparisonError("comparing with the baseline needs the plan role") from None
    except TooLargeError:
        raise NoComparisonError("the configuration has too many blocks to compare") from None
    if found.encrypted:
        raise NoComparisonError("the state is encrypted, so the server cannot compare it")
    if found.last is None:
        raise NoComparisonError(f"{context.state_name} has no baseline yet. Any whole apply through kl records one")
    return found


def _has_conditions(tree: Tree, unit: Unit) -> bool:
    return tree.graph.is_declared(unit) and has_conditions(tree, unit)


def changed_keys(
    context: Context, keyed: KeyedConfiguration, differences: Iterable[Difference]
) -> dict[str, list[str]]:
    """For each block whose instances can be told apart, the keys that were added, removed or edited."""
    answers: dict[tuple[object, bytes], list[str] | None] = {}
    found = {}
    for difference in differences:
        unit = keyed.keys.repeated_by[difference.address]
        if (unit, difference.for_each) not in answers and (values := keyed.instances(unit)) is not None:
            request = baselines.CompareInstances(context.state_name, difference.for_each, values)
            answers[unit, difference.for_each] = context.api.call(baselines.COMPARE_INSTANCES, request).keys
        if (keys := answers.get((unit, difference.for_each))) is not None:
            found[difference.address] = keys
    return found

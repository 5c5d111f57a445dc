"""Asking the server which blocks differ from the baseline, and choosing what to plan."""

from collections.abc import Iterable, Mapping

from kl.changed.keyed_configuration import KeyedConfiguration, checkout_of
from kl.changed.report import Report
from kl.changed.selection import reason_for, select
from kl.client.context import Context
from kl.core.api import baselines
from kl.core.api.baselines import Difference
from kl.errors import ForbiddenError, TooLargeError


def compare(context: Context, keyed: KeyedConfiguration, forced: Mapping[str, str], *, by_instance: bool) -> Report:
    """`forced` gives the reason for each block that is to be planned even if it does not differ."""
    keys = keyed.keys
    request = baselines.Compare(
        context.state_name,
        blocks=list(keys.blocks.values()),
        sources=keys.sources,
        server_url=context.server_url,
        checkout=checkout_of(context),
        report_stored=list(keys.if_stored),
    )
    try:
        found = context.api.call(baselines.COMPARE, request)
    except ForbiddenError:
        return Report("comparing with the baseline needs the plan role")
    except TooLargeError:
        return Report("the configuration has too many blocks to compare")
    if found.encrypted:
        return Report("the state is encrypted, so the server cannot compare it")
    if found.last is None:
        return Report(f"{context.state_name} has no baseline yet. Any whole apply through kl records one")

    differing = {each.address: keys.if_stored.get(each.address) or reason_for(each) for each in found.differences}
    differing |= keys.always | dict(forced)
    candidates = [
        each
        for each in found.differences
        if by_instance and each.cause == "for_each" and each.address not in keys.always and each.address not in forced
    ]
    owners = {address: str(unit) for address, unit in keys.repeated_by.items()}
    return Report(
        blocks=len(keys.blocks),
        chosen=select(keyed.graph, differing, _changed_keys(context, keyed, candidates), owners),
        gone=frozenset(each.address for each in found.differences if each.cause == "gone"),
        last=found.last,
        undoes={each.address: each.undoes for each in found.differences if each.undoes},
        rewritten=frozenset(each.address for each in found.differences if each.cause == "rows"),
        version=found.version,
    )


def _changed_keys(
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

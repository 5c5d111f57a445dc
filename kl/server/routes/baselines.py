"""Baselines, for `--changed`."""

from kl.core.api.baselines import (
    COMPARE,
    COMPARE_INSTANCES,
    COMPARE_PINNED,
    FAILED,
    RECORD,
    UNDONE,
    ChangedInstances,
    Compare,
    CompareInstances,
    ComparePinned,
    Comparison,
    FailedApply,
    FindUndone,
    PinnedComparison,
    Record,
    Recorded,
    Undone,
)
from kl.core.api.endpoint import Empty
from kl.server.routes.routing import Call, api
from kl.server.services import baselines


@api(COMPARE)
def compare(call: Call, request: Compare) -> Comparison:
    return baselines.compare(call.db, call.caller, call.name, request)


@api(COMPARE_INSTANCES)
def compare_instances(call: Call, request: CompareInstances) -> ChangedInstances:
    return baselines.compare_instances(call.db, call.name, request)


@api(COMPARE_PINNED)
def compare_pinned(call: Call, request: ComparePinned) -> PinnedComparison:
    return baselines.compare_pinned(call.db, call.caller, call.name, request)


@api(UNDONE)
def undone(call: Call, request: FindUndone) -> Undone:
    return baselines.undone(call.db, call.name, request)


@api(RECORD)
def record(call: Call, request: Record) -> Recorded:
    return baselines.record(call.db, call.caller, call.name, request)


@api(FAILED)
def record_failure(call: Call, request: FailedApply) -> Empty:
    baselines.record_failure(call.db, call.caller, call.name, request)
    return Empty()


ROUTES = [compare, compare_instances, compare_pinned, undone, record, record_failure]

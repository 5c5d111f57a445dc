"""Baselines, for `--changed`."""

from kl.core.api.baselines import (
    COMPARE,
    COMPARE_INSTANCES,
    FAILED,
    RECORD,
    UNDONE,
    ChangedInstances,
    Compare,
    CompareInstances,
    Comparison,
    FailedApply,
    FindUndone,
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


ROUTES = [compare, compare_instances, undone, record, record_failure]

"""Headroom, checks, reservations and limits."""

from kl.core.api import quota
from kl.core.api.endpoint import Empty, OfState
from kl.core.api.quota import Limit, Limits, QuotaCheck, QuotaReply, Release, SetCheck, SetLimit, SetVerdict, UnsetLimit
from kl.server.routes.routing import Call, api
from kl.server.services import preflight
from kl.server.store import limits


@api(quota.REMAINING)
def remaining(call: Call, _: OfState) -> QuotaReply:
    return preflight.remaining(call.db, call.caller, call.name)


@api(quota.CHECK)
def check(call: Call, request: QuotaCheck) -> QuotaReply:
    return preflight.check(call.db, call.caller, call.name, request)


@api(quota.CHECK_SET)
def check_set(call: Call, request: SetCheck) -> SetVerdict:
    return SetVerdict(preflight.check_set(call.db, call.caller, request.checks))


@api(quota.RELEASE)
def release(call: Call, request: Release) -> Empty:
    preflight.release(call.db, call.caller, call.name, request.id)
    return Empty()


@api(quota.SET_LIMIT)
def set_limit(call: Call, request: SetLimit) -> Limit:
    return limits.set_limit(call.db, call.caller, request)


@api(quota.UNSET_LIMIT)
def unset_limit(call: Call, request: UnsetLimit) -> Limit:
    return limits.unset_limit(call.db, call.caller, request)


@api(quota.LIMITS)
def list_limits(call: Call, _: Empty) -> Limits:
    return limits.visible(call.db, call.caller)


ROUTES = [remaining, check, check_set, release, set_limit, unset_limit, list_limits]

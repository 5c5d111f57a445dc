"""Rules on what plans may do."""

from kl.core.api.coverage import COVERAGE, Coverages, Guards
from kl.core.api.endpoint import Empty
from kl.core.api.rules import RULES, SET_RULES, UNSET_RULES, Rules, SetRules, UnsetRules
from kl.server.routes.routing import Call, api
from kl.server.services import coverage
from kl.server.store import rules


@api(SET_RULES)
def set_rules(call: Call, request: SetRules) -> Rules:
    return Rules(rules.set_rules(call.db, call.caller, request))


@api(UNSET_RULES)
def unset_rules(call: Call, request: UnsetRules) -> Rules:
    return Rules(rules.unset_rules(call.db, call.caller, request))


@api(RULES)
def list_rules(call: Call, _: Empty) -> Rules:
    return Rules(rules.visible(call.db, call.caller))


@api(COVERAGE)
def coverage_of_guards(call: Call, request: Guards) -> Coverages:
    return Coverages(coverage.of_guards(call.db, call.caller, request.guards))


ROUTES = [set_rules, unset_rules, list_rules, coverage_of_guards]

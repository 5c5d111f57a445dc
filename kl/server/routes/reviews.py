"""Reviews of saved plans."""

from kl.core.api import reviews
from kl.core.api.endpoint import OfState
from kl.core.api.reviews import Decide, ListReviews, OfReview, Register, RegisterSet, Requirement, Review, Reviews
from kl.server.routes.routing import Call, api
from kl.server.services import reviews as service


@api(reviews.REGISTER)
def register(call: Call, request: Register) -> Review:
    return service.register(call.db, call.caller, call.name, request)


@api(reviews.REGISTER_SET)
def register_set(call: Call, request: RegisterSet) -> Review:
    return service.register_set(call.db, call.caller, request.plans)


@api(reviews.REQUIRED)
def required(call: Call, _: OfState) -> Requirement:
    return Requirement(service.is_required(call.db, call.name))


@api(reviews.LIST)
def listed(call: Call, request: ListReviews) -> Reviews:
    return Reviews(service.listed(call.db, call.caller, request))


@api(reviews.SHOW)
def show(call: Call, request: OfReview) -> Review:
    return service.show(call.db, call.caller, request)


@api(reviews.APPROVE)
def approve(call: Call, request: Decide) -> Review:
    return service.approve(call.db, call.caller, request)


@api(reviews.REJECT)
def reject(call: Call, request: Decide) -> Review:
    return service.reject(call.db, call.caller, request)


ROUTES = [register, register_set, required, listed, show, approve, reject]

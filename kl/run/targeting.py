"""Choosing what to plan: everything, some targets on the whole state, or a slice."""

from collections.abc import Callable

from kl.run.job import Job
from kl.run.results import Outcome, PlanAgain, Targeting

# These flags select blocks that kl is not told of, or generate code that would land in the cut's temporary folder.
NEED_THE_WHOLE_STATE = ("exclude", "exclude-file", "target-file", "invoke", "generate-config-out")


def with_targeting(job: Job, attempt: Callable[[Targeting], Outcome]) -> Outcome:
    """Each further attempt is wider than the last, and one on the whole state is final."""
    targeting = choose_targeting(job)
    while True:
        try:
            return attempt(targeting)
        except PlanAgain as again:
            targeting = again.targeting


def choose_targeting(job: Job) -> Targeting:
    context, request, arguments = job.context, job.request, job.arguments
    if not arguments.targets and not request.files:
        return Targeting()
    obstacle = "refresh-only" if arguments.refresh_only else arguments.given(*NEED_THE_WHOLE_STATE)
    plain = request.no_slice or not context.our_backend
    if plain and not request.files:
        return Targeting(arguments.targets)
    from kl.scoped import cut, scoped

    if plain or obstacle:
        targets, notes = scoped.select(context, arguments.targets, request.files)
        targeting = Targeting(targets, reason="" if plain else f"-{obstacle} needs the whole state", notes=notes)
    else:
        choice = scoped.choose(context, arguments.targets, request.files, arguments.destroy)
        if isinstance(choice, cut.Cut):
            targeting = Targeting(choice.targets, cut=choice, notes=choice.notes)
        else:
            targeting = Targeting(choice.targets, reason=choice.reason, notes=choice.notes)
    job.reporter.scoped(targeting)
    return targeting

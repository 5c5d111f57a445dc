"""Whether a stack is as its last apply left it, without starting Terraform and with no need for `init`."""

from kl.changed.comparing import NoComparisonError, compare
from kl.changed.keyed_configuration import NoKeysError, compute_keys
from kl.changed.report import Report
from kl.client.context import Context
from kl.terraform.arguments import Arguments


def unchanged_report(context: Context, arguments: Arguments) -> Report | None:
    """The report of a `--changed` run that has nothing to plan. None if it has, or if only Terraform can tell."""
    if arguments.replace or not context.our_backend:
        return None
    try:
        keyed = compute_keys(context, arguments, before_init=True)
        found = compare(context, keyed)
    except (NoKeysError, NoComparisonError):
        return None
    # Stacks often share a variable file, of which each declares only a part. That changes no plan.
    to_evaluate = found.to_evaluate.keys() - {f"var.{name}" for name in keyed.inputs.undeclared_variables}
    return None if found.differing or to_evaluate or found.to_refresh or found.dropped_checks else found.report

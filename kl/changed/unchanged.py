"""Whether a stack is as its last apply left it, without starting Terraform and with no need for `init`."""

from contextlib import suppress

from kl.changed import pinned
from kl.changed.comparing import NoComparisonError, compare
from kl.changed.files import Files
from kl.changed.keyed_configuration import KeyedConfiguration, NoKeysError, compute_keys, require_keys_suffice
from kl.changed.report import Report
from kl.client.context import Context
from kl.core.api import baselines
from kl.errors import ForbiddenError, InvalidInputError
from kl.terraform.arguments import Arguments


def unchanged_report(context: Context, arguments: Arguments) -> Report | None:
    """The report of a `--changed` run that has nothing to plan. None if it has, or if only Terraform can tell.

    A warning that the last apply gave too, as of a deprecated argument, is no reason to start Terraform.
    """
    if arguments.replace or not context.our_backend:
        return None
    with suppress(NoKeysError, NoComparisonError, ForbiddenError, InvalidInputError, OSError):
        try:
            keyed = compute_keys(context, arguments, before_init=True)
        except NoKeysError:
            return _by_pinned_keys(context, arguments)
        return _by_keys(context, keyed)
    return None


def _by_keys(context: Context, keyed: KeyedConfiguration) -> Report | None:
    found = compare(context, keyed)
    to_evaluate = found.to_evaluate.keys() - keyed.undeclared_variables
    return None if found.differing or to_evaluate or found.to_refresh or found.dropped_checks else found.report


def _by_pinned_keys(context: Context, arguments: Arguments) -> Report | None:
    require_keys_suffice(context, arguments)
    files = Files(context.directory, context.data_dir, context.state_name)
    local_key = pinned.local_key(context, arguments.variables)
    request = baselines.ComparePinned(context.state_name, local_key, pinned.files_hash(files, []), context.server_url)
    reply = context.api.call(baselines.COMPARE_PINNED, request)
    if reply.files and not reply.comparison:
        request.files_key = pinned.files_hash(files, reply.files)
        reply = context.api.call(baselines.COMPARE_PINNED, request)
    found = reply.comparison
    if found is None or found.last is None or found.differences or found.rewritten_checks:
        return None
    if any(found.checks.get(each) != "pass" for each in reply.checks):
        return None
    return Report(blocks=reply.blocks, last=found.last, version=found.version)

"""Running `init` where it is needed, with one copy of each provider for all stacks."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import platformdirs

from kl.client import var_files
from kl.client.context import Context
from kl.config.files import files_with
from kl.config.listing import installed_modules
from kl.config.requirements import LOCK_FILE
from kl.config.syntax import Node
from kl.config.terraform_block import has_uninstalled_calls, module_folders
from kl.core.digests import digest
from kl.errors import BinaryFailedError, InvalidInputError, KlError
from kl.project.init import init
from kl.stacks.finding import name_state
from kl.stacks.model import Progress, Stack
from kl.stacks.scheduling import failure_to, side_by_side
from kl.stacks.variables import for_stack
from kl.terraform import cli_args, cli_config, diagnostics
from kl.terraform.backend import RECORD
from kl.terraform.streams import STDERR

if sys.platform != "win32":
    import fcntl

# In the data folder: the digest of all that the last `init` by kl depended on.
_STAMP = "kl-init"
_CACHE_VARIABLE = "TF_PLUGIN_CACHE_DIR"
_CACHE_SETTING = re.compile(rb'(?m)^\s*"?plugin_cache_dir\b')
_USING_PROVIDERS = ("resource", "data", "ephemeral", "action", "provider")


def initialize(
    stacks: Sequence[Stack], variables: Sequence[str], jobs: int, progress: Progress
) -> dict[Stack, KlError]:
    """Returns the failures. No plan may run meanwhile, since `init` can rewrite a provider in the cache."""
    failures: dict[str, KlError] = {}

    def noting_failure(stack: Stack) -> AbstractContextManager[None]:
        return failure_to(partial(failures.__setitem__, stack.directory), stack)

    def run(stack: Stack) -> None:
        progress.started(stack, "initializing")
        with noting_failure(stack), closing(stack.context) as context:
            _init(context, for_stack(variables, context))

    by_lock_file = defaultdict[bytes, list[Stack]](list)
    for stack in {stack.directory: stack for stack in stacks}.values():
        with noting_failure(stack):
            if _needs_init(stack.context):
                by_lock_file[_lock_file(stack.context)].append(stack)
    # Terraform does not guard its cache against two writers. But once a lock file has been served without being
    # changed, every `init` with the same file only reads.
    with _cache_held() if by_lock_file else nullcontext():
        only_reading = []
        for content, alike in by_lock_file.items():
            is_cached = False
            for stack in alike:
                if is_cached or _has_no_providers(stack.context):
                    only_reading.append(stack)
                    continue
                side_by_side([stack], run, 1, progress.finished)
                is_cached = bool(content) and stack.directory not in failures and _lock_file(stack.context) == content
        side_by_side(only_reading, run, jobs, progress.finished)
    initialized = {stack.directory for alike in by_lock_file.values() for stack in alike} - failures.keys()
    for stack in stacks:
        if stack.directory in initialized:
            stack.forget_context()
            with noting_failure(stack), closing(stack.context):
                name_state(stack)
    return {stack: failures[stack.directory] for stack in stacks if stack.directory in failures}


def _init(context: Context, variables: Sequence[str]) -> None:
    added = _cache_variables(context)
    if context.binary.show_takes_variables:
        # They may name a module or a backend. A missing file is left for that workspace's plan to report.
        with suppress(InvalidInputError):
            variables = [*var_files.flags(context), *variables]
        added |= cli_args.before("init", variables, context.environ)
    errors = bytearray()

    def keep_errors(descriptor: int, line: bytes) -> None:
        errors.extend(line if descriptor == STDERR else b"")

    try:
        init(context.with_variables(added), ["-input=false", "-no-color"], stdout_to_stderr=False, sink=keep_errors)
    except BinaryFailedError as error:
        raise BinaryFailedError(
            f"{error.message}\n{diagnostics.excerpt(bytes(errors))}", "Run `kl init` in that directory to see more."
        ) from None
    with suppress(OSError):  # `init` makes no data folder where there is nothing to keep in it.
        (context.data_dir / _STAMP).write_bytes(_inputs(context))


def _needs_init(context: Context) -> bool:
    try:
        stamp = (context.data_dir / _STAMP).read_bytes()
    except OSError:
        return True
    links = [each for each in (context.data_dir / "providers").glob("*/*/*/*/*") if each.is_symlink()]
    return stamp != _inputs(context) or not all(each.exists() for each in links)


def _inputs(context: Context) -> bytes:
    """A digest of what `init` reads and records. Most edits leave it as it is."""
    records = [context.data_dir / RECORD, context.data_dir / "modules" / "modules.json"]
    parts = [
        context.binary.title.encode(),
        _lock_file(context),
        *(each.read_bytes() for each in records if each.exists()),
    ]
    for block in _blocks(context):
        if block.text == "terraform":
            parts.append(block.digest())
        elif block.text == "module":
            chosen = filter(None, map(block.argument, ("source", "version")))
            parts += ["".join(block.labels).encode(errors="replace"), *(each.digest() for each in chosen)]
    return digest(*parts, *(name.encode(errors="replace") for name in sorted(_provider_names(context))))


def _blocks(context: Context) -> Iterator[Node]:
    tofu = context.binary.reads_tofu_files
    for folder in module_folders(context.directory, installed_modules(context.data_dir), tofu=tofu):
        for file in files_with(folder, tofu=tofu):
            yield from file.body.blocks()


def _provider_names(context: Context) -> set[str]:
    """Those that blocks imply or require. The one that is built into Terraform needs no installing."""
    names = set[str]()
    for outer in _blocks(context):
        for block in [outer, *(outer.blocks() if outer.text in ("check", "terraform") else ())]:
            if block.text == "required_providers":
                names.update(block.arguments())
            elif block.text in _USING_PROVIDERS and block.labels:
                names.add(block.labels[0].partition("_")[0])
    return names - {"terraform"}


def _has_no_providers(context: Context) -> bool:
    return not (
        _provider_names(context) or has_uninstalled_calls(context.directory, installed_modules(context.data_dir))
    )


def _lock_file(context: Context) -> bytes:
    path = context.directory / LOCK_FILE
    return path.read_bytes() if path.is_file() else b""


def _own_cache() -> Path:
    return platformdirs.user_cache_path("kilolock", appauthor=False) / "plugin-cache"


def _cache_variables(context: Context) -> dict[str, str]:
    """A cache of the user's own comes first."""
    environ, variables = context.environ, {}
    configured = cli_config.combined(environ, tofu=context.binary.family == "tofu")
    if not (environ.get(_CACHE_VARIABLE) or _CACHE_SETTING.search(configured)) and _own_cache().is_dir():
        variables[_CACHE_VARIABLE] = str(_own_cache())
    if not _lock_file(context):
        # Terraform would otherwise download each provider again, to learn its checksums.
        variables["TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE"] = "1"
    return variables


@contextmanager
def _cache_held() -> Iterator[None]:
    """Keeps out another kl's `init`. Without a cache that can be written, each stack gets its own providers."""
    with ExitStack() as stack:
        with suppress(OSError):
            _own_cache().mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(_own_cache().with_suffix(".lock").open("ab"))
            if sys.platform != "win32":
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield

"""A configuration's keys as they are just before a plan."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from kl.changed.inputs import PlanInputs
from kl.changed.instances import instance_hashes
from kl.changed.keys import keys_of
from kl.changed.selection import ReadGraph
from kl.client import identity
from kl.client.context import Context
from kl.client.var_files import workspace_of
from kl.config.encryption import encrypts_state
from kl.config.modules import Tree
from kl.core.digests import digest
from kl.core.slicing.units import Unit
from kl.errors import InvalidInputError
from kl.scoped.scoped import tree_of
from kl.terraform.arguments import Arguments


class NoKeysError(Exception):
    """The message is a clause that says why."""


class KeyedConfiguration:
    def __init__(self, context: Context, tree: Tree, variable_flags: Sequence[str]) -> None:
        """Raises NoKeysError if the configuration or a variable cannot be read."""
        self.taken_at = time.time()
        self._binary = context.binary
        self._instances: dict[Unit, dict[str, bytes] | None] = {}
        try:
            with _no_collection():
                self.inputs = PlanInputs(
                    tree, variable_flags, context.environ, workspace_of(context), context.state_name
                )
                self.keys = keys_of(self.inputs, f"{self._binary.family} {self._binary.version}")
        except InvalidInputError as error:
            raise NoKeysError(f"kl cannot analyze the configuration ({error.message.removesuffix('.')})") from None
        except OSError as error:
            raise NoKeysError(f"{error.filename} cannot be read ({error.strerror})") from None
        except (RecursionError, LookupError, ValueError):
            raise NoKeysError("the configuration or a variable holds something that kl cannot read") from None

    @cached_property
    def graph(self) -> ReadGraph:
        return ReadGraph(self.keys.blocks, self.keys.sources)

    @property
    def undeclared_variables(self) -> set[str]:
        """Their addresses in `keys`. Stacks often share a variable file, of which each declares only a part."""
        return {f"var.{name}" for name in self.inputs.undeclared_variables}

    def instances(self, unit: Unit) -> dict[str, bytes] | None:
        """A hash for each key of the `for_each` of one of `keys.repeated_by`. This runs the binary."""
        if unit not in self._instances:
            lookups = self.keys.file_sets.lookups(self.keys.for_each_files[unit])
            self._instances[unit] = instance_hashes(self.inputs, self._binary, unit, lookups)
        return self._instances[unit]


def compute_keys(context: Context, arguments: Arguments, *, before_init: bool = False) -> KeyedConfiguration:
    """Raises NoKeysError."""
    require_keys_suffice(context, arguments)
    return KeyedConfiguration(context, tree_of(context, before_init=before_init), arguments.variables)


def require_keys_suffice(context: Context, arguments: Arguments) -> None:
    """Raises NoKeysError for a run whose keys would not tell all that decides its plan."""
    if arguments.unknown:
        raise NoKeysError("kl does not know what one of Terraform's flags does")
    if context.binary.family == "tofu" and encrypts_state(context.directory, context.environ):
        raise NoKeysError("OpenTofu's encryption is on")


def checkout_of(context: Context) -> str:
    """An id for this working copy.

    If a block that a recent apply added is missing here, kl warns that the checkout may be out of date. It does not
    warn when that apply came from this same checkout: the user has then deleted the block on purpose.
    """
    return digest(f"{identity.who()}\n{context.directory}".encode(errors="replace")).hex()


@contextmanager
def _no_collection() -> Iterator[None]:
    """Reading a large configuration makes many objects and no garbage. Collecting would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

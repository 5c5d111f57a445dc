"""The texts in which the name of every type that a step may need can be found.

Terraform also needs the schema of a type that only the state has. Where kl cannot see the state, it gives the whole
schema, which is slower and always right.
"""

from collections.abc import Sequence
from pathlib import Path

from kl.core.files import read_bytes
from kl.core.names import DEFAULT
from kl.errors import KlError
from kl.faststart.interface import ListBlocks
from kl.terraform import backend as backends
from kl.terraform import cli_args, command_line, flags
from kl.terraform.driver import Step
from kl.terraform.planfile import PlanFile

# These make Terraform read files that are not looked at here.
_OTHER_INPUTS = frozenset({"state", "query", "plan", "module"})


def beyond_configuration(step: Step, list_blocks: ListBlocks) -> list[bytes] | None:
    """None if they cannot be read. Call it once Terraform asks for a schema, since it has then locked the state."""
    try:
        implied = [word for each in cli_args.implied(step.command, step.env).values() for word in each]
        tokens = list(command_line.tokens([*implied, *step.words[1:]], _takes_value))
        if any(token.name in _OTHER_INPUTS for token in tokens):
            return None
        if step.command == "validate":
            return []
        operands = [word for token in tokens if token.name in ("", command_line.END_OF_FLAGS) for word in token.words]
        return _files(step.directory, operands) if operands else _state(step, list_blocks)
    except (KlError, OSError):
        return None


def _takes_value(name: str) -> bool:
    return bool(flags.takes_value(name))


def _state(step: Step, list_blocks: ListBlocks) -> list[bytes] | None:
    backend = backends.discover(step.directory, step.env)
    if backend and backend.type != "local":
        blocks = list_blocks(backend)
        return None if blocks is None else ["\n".join(blocks).encode(errors="replace")]
    settings = backend.config if backend else {}
    workspace = backends.selected_workspace(backends.data_directory(step.directory, step.env), step.env)
    path = settings.get("path") or "terraform.tfstate"
    if workspace != DEFAULT:
        path = f"{settings.get('workspace_dir') or 'terraform.tfstate.d'}/{workspace}/terraform.tfstate"
    return _files(step.directory, [str(path)] if (step.directory / str(path)).exists() else [])


def _files(directory: Path, names: Sequence[str]) -> list[bytes] | None:
    """Each is a state or a saved plan."""
    texts = []
    for path in (directory / name for name in names):
        # Reading a pipe would take its content away from Terraform, and /dev/stdin is another file to each process.
        if not path.is_file() or path.is_relative_to("/dev") or path.is_relative_to("/proc"):
            return None
        text = read_bytes(path)
        if text.startswith(b"PK"):
            texts += PlanFile(path).contents()
        elif b'"encrypted_data"' in text:
            return None
        else:
            texts.append(text)
    return texts

"""`kl init` and `kl exec`."""

from difflib import get_close_matches
from typing import Annotated, Any

import typer

from kl.cli import options, parsing
from kl.cli.terminal import output
from kl.errors import UsageError
from kl.project import init as project
from kl.terraform import command_line
from kl.terraform.command_line import tokens
from kl.terraform.flags import FLAGS, takes_value

_BINARY_WORDS = "kl.binary_words"
NewState = Annotated[
    str | None,
    typer.Option(
        "--state",
        metavar="NAME",
        help="First point the directory at this state. TENANT/{workspace}/NAME gives each workspace its own.",
    ),
]


class _InitCommand(parsing.Command):
    """Sets the binary's flags aside, as typed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = self.options(ctx)
        own, theirs = list[str](), list[str]()
        for token in tokens(args, lambda name: not options[name].is_flag if name in options else takes_value(name)):
            # A misspelt flag of kl's stays here too, so that the parser can suggest the right one.
            is_misspelt = token.name not in FLAGS and get_close_matches(token.name, options, cutoff=0.82)
            is_own = not token.name or token.name in options or is_misspelt
            (own if is_own else theirs).extend(token.words)
        ctx.meta[_BINARY_WORDS] = theirs
        return super().parse_args(ctx, own)


def init(
    ctx: typer.Context,
    state: NewState = None,
    server: options.Server = None,
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
    json: options.Json = False,
) -> None:
    """Run the binary's init, with your token.

    With --state, first write the backend block and .kl.toml. Every other flag, such as -backend-config,
    -migrate-state or -upgrade, goes to the binary.
    """
    context = options.open_context(server=server, state=state, terraform_bin=terraform_bin, iac_version=iac_version)
    words = ctx.meta[_BINARY_WORDS]
    if state is None:
        backend, written = project.init(context, words, stdout_to_stderr=json), list[Any]()
    else:
        backend, written = project.init_state(context, words, output.note, stdout_to_stderr=json)
    if json:
        output.show_json(
            {
                "backend": backend.type if backend else "local",
                "server": backend and backend.server_url,
                "state_name": (backend and backend.state_name) or None,
                "written": list(map(str, written)),
            }
        )
    elif backend and backend.is_ours and not backend.state_name:
        output.note(f"Each workspace here has a state on {backend.server_url}. Next: kl workspace new NAME, or select")
    elif backend and backend.is_ours:
        output.note(f"This directory uses {backend.state_name} on {backend.server_url}. Next: kl plan")


def exec_(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="ARGS...", help="The binary's arguments, after --.")
    ] = None,
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
) -> int:
    """Run any command of the binary, with your token, and exit as it does. There is no quota preflight."""
    if not words:
        raise UsageError("There is nothing to run.", "Write it like: kl exec -- state list")
    directory = command_line.working_directory(words)
    return project.execute(options.open_context(directory, terraform_bin=terraform_bin, iac_version=iac_version), words)


vars(init)["typer_options"] = {"cls": _InitCommand}
vars(exec_)["typer_options"] = {"context_settings": {"allow_interspersed_args": False}}

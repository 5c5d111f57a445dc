"""What every command's parser shares: flags with one dash or two, `=false` on switches, and help in groups."""

from typing import Any

from typer.core import TyperCommand, TyperOption

from kl.cli.commands import EXAMPLES
from kl.errors import UsageError
from kl.terraform.command_line import END_OF_FLAGS, Token, tokens

_TOKENS = "kl.tokens"
# A command that has only one of a pair takes the other for it.
_PAIRS = (("scope", "prefix"), ("yes", "auto-approve"), ("out", "output"), ("env", "environment"))
_SYNONYMS = {name: other for pair in _PAIRS for name, other in (pair, pair[::-1])}
# Commands name a part of the server by one or another of these.
_PLACES = ("scope", "prefix", "tenant", "env", "environment", "state")
_NAMED_BY_FLAG = {"state": "A state is named with --state NAME.", "prefix": "A tenant is named with --prefix PREFIX."}


class Command(TyperCommand):
    """Reads the words with kl's tokenizer, and gives them to Typer in the one spelling that it takes."""

    def options(self, ctx: Any) -> dict[str, TyperOption]:
        """By each of their names, without the dashes."""
        found = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
        return {flag.lstrip("-"): each for each in found for flag in (*each.opts, *each.secondary_opts)}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # The shell asks for completions.
            return super().parse_args(ctx, args)
        options = self.options(ctx)
        names = {name: other for name, other in _SYNONYMS.items() if other in options} | {n: n for n in options}
        found = tokens(args, lambda name: name in names and not options[names[name]].is_flag)
        ctx.meta[_TOKENS] = given = [token._replace(name=names.get(token.name, token.name)) for token in found]
        words: list[str] = []
        for index, token in enumerate(given):
            if not (token.name or ctx.allow_interspersed_args):
                rest = args[sum(len(each.words) for each in given[:index]) :]
                return super().parse_args(ctx, [*words, END_OF_FLAGS, *rest])
            option = options.get(token.name)
            if not option and token.name in _PLACES and (right := [f"--{name}" for name in _PLACES if name in options]):
                raise UsageError(f"`{ctx.command_path}` has no option {token.flag}.", f"Use {' or '.join(right)}.")
            if option and option.is_flag and not token.is_on():
                words = [word for word in words if word not in (*option.opts, *option.secondary_opts)]
                words += (option.opts if _dashed(token.name) in option.secondary_opts else option.secondary_opts)[:1]
            else:
                words += _spelt(token, option, options)
        ctx.allow_extra_args = True
        if super().parse_args(ctx, words):
            # They are not repeated: one may be a token, or the rest of a secret that lost its quotes.
            ways = [way for name, way in _NAMED_BY_FLAG.items() if name in options]
            hint = [*ways, "A directory is named with --chdir DIR.", f"Run `{ctx.command_path} --help` for the usage."]
            raise UsageError(f"`{ctx.command_path}` got too many arguments.", " ".join(hint))
        return []

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                ungrouped = "Options" if isinstance(each, TyperOption) else "Arguments"
                groups.setdefault(getattr(each, "rich_help_panel", None) or ungrouped, []).append(record)
        for heading in sorted(groups, key=lambda heading: heading != "Arguments"):
            with formatter.section(heading):
                formatter.write_dl(groups[heading])
        write_examples(formatter, ctx.command_path.partition(" ")[2])


def _spelt(token: Token, option: TyperOption | None, options: dict[str, TyperOption]) -> list[str]:
    if token.name == END_OF_FLAGS:
        return [END_OF_FLAGS, *token.words]
    if option:
        return [_dashed(token.name), *([] if option.is_flag else [token.text(option.metavar or "VALUE")])]
    is_short_with_number = token.name[:1] in options and token.name[1:].isdigit()
    if not token.name[:1].isalpha() or is_short_with_number:
        return list(token.words)
    return [_dashed(token.name)]  # Typer refuses it, and suggests the nearest flag.


def _dashed(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name}"


def given_flags(ctx: Any, *names: str) -> list[str]:
    """The flags of these names as `-name=value`, in the order in which they were typed."""
    return [f"-{token.name}={token.value}" for token in ctx.meta.get(_TOKENS, ()) if token.name in names]


def write_examples(formatter: Any, command: str) -> None:
    if examples := EXAMPLES.get(command):
        with formatter.section("Examples"):
            formatter.write_dl(list(examples.items()), col_max=60)

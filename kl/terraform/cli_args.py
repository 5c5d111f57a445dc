"""TF_CLI_ARGS and TF_CLI_ARGS_<command>, split into words as Terraform and OpenTofu split them.

Their rules are not a shell's, nor those of `shlex`: a backslash escapes any character inside double quotes too, and an
unquoted `;`, `&`, `|`, `<` or `>` ends the text. Text that their releases split in different ways is refused.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from kl.errors import UsageError

_PIECE = re.compile(
    r"""(?P<space>[ \t\r\n]+) | (?P<end>[;&|<>]) | '(?P<literal>[^']*)' | "(?P<quoted>(?:[^"\\]|\\.)*+)"
    | (?P<plain>(?:[^ \t\r\n;&|<>'"\\`()]|\\.)++) | (?P<wrong>.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def implied(command: str, environ: Mapping[str, str]) -> dict[str, list[str]]:
    """The words of each variable, in the order in which the binary puts them before the typed ones."""
    names = (f"TF_CLI_ARGS_{command}", "TF_CLI_ARGS")
    return {name: split(environ.get(name, ""), name) for name in names}


def split(text: str, variable: str = "TF_CLI_ARGS") -> list[str]:
    """No message repeats the text, which may hold a secret."""

    def refuse(what: str) -> UsageError:
        return UsageError(f"{variable} has {what}.", "Put each value in single quotes, as in -var 'name=value'.")

    def unescape(escape: re.Match[str]) -> str:
        if escape[1] in "nt":
            raise refuse(f"\\{escape[1]}, which some releases read as a letter and others as white space")
        return escape[1]

    words: list[str] = []
    parts: list[str] = []
    for piece in _PIECE.finditer(text):
        kind = piece.lastgroup or ""
        if kind == "wrong":
            is_quote = piece[0] in "'\"\\"
            raise refuse("an unclosed quote, or a backslash at its end" if is_quote else f"an unquoted {piece[0]}")
        if kind == "end":
            if piece[0] == ">" and re.match("[0-9]", "".join(parts)):
                raise refuse("a redirection")
            break
        if kind != "space":
            parts.append(piece[kind] if kind == "literal" else _ESCAPE.sub(unescape, piece[kind]))
        elif parts:
            words.append("".join(parts))
            parts = []
    if parts:
        words.append("".join(parts))
    if "" in words:
        raise UsageError(f"{variable} has an empty word, which some releases drop.", "Remove it, or write -flag=.")
    return words


def join(words: Iterable[str]) -> str:
    """Text that every release splits into these words. A shell's single quotes mean the same to them."""
    return shlex.join(words)


def before(command: str, words: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variable that gives the command these words, ahead of any that the environment gives it already."""
    name = f"TF_CLI_ARGS_{command}"
    return {name: f"{join(words)} {environ.get(name, '')}".rstrip()} if words else {}

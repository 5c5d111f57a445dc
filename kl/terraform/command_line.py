"""The one tokenizer of command lines, kl's and the binary's, and the shape of the binary's: options, then a command."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from kl.core.text import one_line
from kl.errors import UsageError
from kl.terraform import cli_args

END_OF_FLAGS = "--"
_WITHOUT_STATE = ("", "fmt", "get", "login", "logout", "metadata", "modules", "validate", "version", "workspace show")
_HELP_AND_VERSION = {"-h", "-help", "--help", "-v", "-version", "--version"}
_TRUE, _FALSE = ("1", "t", "T", "true", "True", "TRUE"), ("0", "f", "F", "false", "False", "FALSE")


class Token(NamedTuple):
    """A flag with its value, or an operand, whose `name` is empty. `words` are as typed."""

    name: str
    value: str | None
    words: tuple[str, ...]

    @property
    def flag(self) -> str:
        """As typed, but without the value, which may be a secret."""
        return self.words[0].partition("=")[0]

    def text(self, metavar: str = "VALUE") -> str:
        if self.value is None:
            raise UsageError(f"{self.flag} needs a value.", f"Write it as {self.flag} {metavar}.")
        return self.value

    def is_on(self) -> bool:
        """A switch may be written `=true` or `=false`, in any of the ways that the binary takes."""
        if self.value is not None and self.value not in _TRUE + _FALSE:
            raise UsageError(f"{self.flag} takes true or false, not {one_line(self.value, 40)!r}.")
        return self.value not in _FALSE


def tokens(words: Sequence[str], takes_value: Callable[[str], bool | None]) -> Iterator[Token]:
    """Flags take one dash or two, and a value after `=` or in the next word.

    `takes_value` gets a flag's name. If it answers None, the next word is the value unless that looks like a flag.
    A `--` where a flag could stand comes as one last token, whose words are all that follow it.
    """
    index = 0
    while index < len(words):
        word, following = words[index], words[index + 1 : index + 2]
        name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
        if word == END_OF_FLAGS:
            yield Token(END_OF_FLAGS, None, tuple(words[index + 1 :]))
            return
        if not word.startswith("-") or not name or name.startswith("-"):
            token = Token("", word, (word,))
        elif equals:
            token = Token(name, value, (word,))
        elif following and (takes_value(name) or (takes_value(name) is None and not following[0].startswith("-"))):
            token = Token(name, following[0], (word, following[0]))
        else:
            token = Token(name, None, (word,))
        yield token
        index += len(token.words)


def extract(words: Sequence[str], names: Container[str]) -> tuple[list[Token], list[str]]:
    """The flags of these names that stand before `--`, each of which takes a value, and all other words as typed."""
    taken: list[Token] = []
    rest: list[str] = []
    for token in tokens(words, names.__contains__):
        if token.name in names:
            taken.append(token)
        else:
            rest += [END_OF_FLAGS, *token.words] if token.name == END_OF_FLAGS else token.words
    return taken, rest


def with_implied(command: str, words: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """The words after a command, behind those that TF_CLI_ARGS puts before them."""
    return [*(word for each in cli_args.implied(command, environ).values() for word in each), *words]


def variable_flags(command: str, words: Sequence[str], environ: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Of `with_implied`: the flags `-var=...` and `-var-file=...`, and all other words."""
    given, others = extract(with_implied(command, words, environ), ("var", "var-file"))
    return [f"-{each.name}={each.text()}" for each in given], others


def split(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The options before the command, and the rest."""
    start = next((index for index, word in enumerate(words) if not word.startswith("-")), len(words))
    return words[:start], words[start:]


def working_directory(words: Sequence[str]) -> str | None:
    return next((word.partition("=")[2] for word in reversed(split(words)[0]) if word.startswith("-chdir=")), None)


def name(command: Sequence[str]) -> str:
    """Such as `output` or `state list`. Here and below, `command` is the second part of `split`."""
    first = command[0] if command else ""
    return " ".join(command[:2]) if first in ("state", "workspace") else first


def only_prints_usage(command: Sequence[str]) -> bool:
    """The binary answers -help or -version wherever it stands, and does nothing else."""
    own = command[: command.index(END_OF_FLAGS)] if END_OF_FLAGS in command else command
    return not _HELP_AND_VERSION.isdisjoint(own)


def opens_backend(command: Sequence[str]) -> bool:
    """A command that does not needs no token, and works while the server is down."""
    return name(command) not in _WITHOUT_STATE and not only_prints_usage(command)

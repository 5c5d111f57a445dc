"""Lines that set variables in a shell. A value stays text, whatever it holds."""

import re
import shlex
from enum import StrEnum


class Shell(StrEnum):
    SH = "sh"
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


def export_line(shell: Shell, name: str, value: str) -> str:
    if shell is Shell.FISH:
        return "set -gx {} '{}';".format(name, re.sub(r"['\\]", r"\\\g<0>", value))
    if shell is Shell.POWERSHELL:  # PowerShell treats typographic quotes like straight ones, so they need escaping too.
        return "$env:{} = '{}'".format(name, re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", value))
    return f"export {name}={shlex.quote(value)}"

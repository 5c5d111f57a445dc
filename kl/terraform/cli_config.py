"""The binary's own configuration, such as ~/.terraformrc, where it finds the hosts of `cloud` and `remote` blocks."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kl.config.block_types import CLI_CONFIGURATION
from kl.config.files import ConfigFile
from kl.core.workspaces import BASE_PATH
from kl.errors import InvalidInputError

FILE_VARIABLE = "TF_CLI_CONFIG_FILE"
FILE_VARIABLES = (FILE_VARIABLE, "TERRAFORM_CONFIG")
TOKEN_PREFIX = "TF_TOKEN_"
_SERVICES = ("state.v2", "tfe.v2", "tfe.v2.1")


def hostname_of(url: str) -> str:
    """As a `cloud` or `remote` block writes it."""
    return urlsplit(url).netloc.lower().removesuffix(":443")


def token_variable(hostname: str) -> str:
    return TOKEN_PREFIX + hostname.replace("-", "__").replace(".", "_")


def token_variables_in(environ: Mapping[str, str], hostname: str) -> list[str]:
    """Those that are set for this host. The binary takes several spellings."""
    wanted = hostname.lower().removesuffix(":443")
    hosts = {name: name.removeprefix(TOKEN_PREFIX) for name in environ if name.startswith(TOKEN_PREFIX)}
    return [
        name
        for name, host in hosts.items()
        if host.replace("__", "-").replace("_", ".").lower().removesuffix(":443") == wanted
    ]


def saved_token(environ: Mapping[str, str], hostname: str) -> tuple[str, Path] | None:
    """What `terraform login` or a `credentials` block holds for this host, and the file."""
    for path in reversed(dict.fromkeys([*files(environ, tofu=True), *files(environ, tofu=False)])):
        with suppress(OSError):
            blocks = ConfigFile.of_settings(path.name, path.read_bytes(), CLI_CONFIGURATION).body.blocks("credentials")
            tokens = [block.string("token") for block in blocks if block.labels == (hostname,)]
            if tokens and tokens[-1]:
                return tokens[-1], path
    return None


def host_block(hostname: str, server_url: str) -> str:
    """It replaces discovery, which the binary does only by HTTPS and only at the host's root."""
    lines = "".join(f"    {json.dumps(name):10} = {json.dumps(server_url + BASE_PATH)}\n" for name in _SERVICES)
    return f"host {json.dumps(hostname)} {{\n  services = {{\n{lines}  }}\n}}\n"


def credentials_block(hostname: str, token: str) -> str:
    return f"credentials {json.dumps(hostname)} {{\n  token = {json.dumps(token)}\n}}\n"


def combined(environ: Mapping[str, str], *, tofu: bool) -> bytes:
    """All of the user's configuration as one file, since the binary reads no other once TF_CLI_CONFIG_FILE is set."""
    parts = []
    for path in files(environ, tofu=tofu):
        source = path.read_bytes()
        try:
            parts.append(_as_hcl(json.loads(source)).encode() if _is_json(source) else source)
        except (ValueError, RecursionError):
            raise InvalidInputError(f"The binary's configuration {path} is not valid JSON.", "Correct it.") from None
    return b"".join(part + b"\n" for part in parts)


def files(environ: Mapping[str, str], *, tofu: bool) -> list[Path]:
    """Those that exist, in the order in which the binary reads them."""
    if named := next(filter(None, map(environ.get, FILE_VARIABLES)), None):
        return [Path(named)] if Path(named).is_file() else []
    home = Path(environ.get("HOME") or Path.home())
    mains, folders = [home / ".terraformrc"], [home / ".terraform.d"]
    if tofu:
        mains.insert(0, home / ".tofurc")
        if xdg := environ.get("XDG_CONFIG_HOME"):
            mains.append(Path(xdg, "opentofu", "tofurc"))
            folders.append(Path(xdg, "opentofu"))
    found = [path for path in mains if path.is_file()][:1]
    for folder in [folder for folder in folders if folder.is_dir()][:1]:
        found += [path for path in sorted(folder.iterdir()) if path.name.endswith((".tfrc", ".tfrc.json"))]
    return [path for path in found if path.is_file()]


def _is_json(source: bytes) -> bool:
    return source.lstrip().startswith(b"{")


def _as_hcl(settings: Mapping[str, Any]) -> str:
    lines = []
    for name, value in settings.items():
        blocks = value if isinstance(value, list) else [value]
        if blocks and all(isinstance(each, dict) for each in blocks):
            lines += [f"{json.dumps(name)} {{\n{_as_hcl(each)}}}\n" for each in blocks]
        elif value is not None:
            lines.append(f"{json.dumps(name)} = {json.dumps(value, ensure_ascii=False)}\n")
    return "".join(lines)

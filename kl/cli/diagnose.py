"""`kl config`, `doctor` and `version`."""

import platform
import shlex
from pathlib import Path

from kl.cli import options
from kl.cli.terminal import output
from kl.client.context import Context
from kl.client.settings import Setting
from kl.core import urls
from kl.core.version import VERSION
from kl.project.doctor import Finding, examine

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def config(
    directory: options.Directory = None,
    server: options.Server = None,
    state: options.State = None,
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
    json: options.Json = False,
) -> None:
    """Show each setting in force here, and where it comes from. The token's value is never shown."""
    context = options.open_context(
        directory, server=server, state=state, terraform_bin=terraform_bin, iac_version=iac_version
    )
    token, backend = context.token_setting(context.server_url), context.backend
    checker, lists = context.settings.checker, context.settings.lists
    context.settings.run_options()  # A value that a run would refuse is refused here too.
    shown: dict[str, Setting | None] = {
        "bin": context.settings.bin,
        "version": context.settings.version,
        "server": context.server_setting,
        "state": context.state_setting,
        "token": token._replace(value="(hidden)") if token else None,
        "ca_bundle": context.settings.ca_bundle,
        "check": Setting(shlex.join(checker.command), str(checker.file)) if checker else None,
        **context.settings.run,
        **{
            name: Setting(shlex.join(each.values), str(each.file)) if each.file else None
            for name, each in lists.items()
        },
        "backend": None,
    }
    if backend:
        place = f"{backend.type} {urls.shown(backend.address or '')}".strip()
        shown["backend"] = Setting(place, str(backend.data_dir) if backend.initialized else "the configuration")
    if json:
        output.show_json({name: each and each._asdict() for name, each in shown.items()})
    else:
        rows = [[name, *(each or ("-", ""))] for name, each in shown.items()]
        output.show(output.table(["Setting", "Value", "From"], rows))


def doctor(
    directory: options.Directory = None,
    server: options.Server = None,
    state: options.State = None,
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
    json: options.Json = False,
) -> int:
    """Check the settings, binary, backend, server, token, state and quota. The first failure sets the exit code."""
    warnings: list[str] = []
    context = Context(
        Path(directory or "."),
        server=server,
        state=state,
        terraform_bin=terraform_bin,
        iac_version=iac_version,
        warn=warnings.append,
    )
    found = []
    for name, finding in examine(context):
        found += [(name, finding), *((name, Finding("warning", message)) for message in warnings)]
        warnings.clear()
    context.close()
    code = next((each.exit_code for _, each in found if each.status == "failed"), 0)
    if json:
        checks = [{"name": name, "status": f.status, "message": f.message, "hint": f.hint} for name, f in found]
        output.show_json({"ok": not code, "checks": checks})
    else:
        rows = [[output.text(f.status, _STYLES[f.status]), name, f"{f.message}\n{f.hint}".strip()] for name, f in found]
        output.show(output.table(["", "", ""], rows))
    return code


def version(json: options.Json = False) -> None:
    """Show kl's version. `kl iac which` shows the binary's."""
    own = VERSION
    if json:
        output.show_json({"name": "kilolock", "version": own, "python": platform.python_version()})
    else:
        output.show(f"kl {own}")

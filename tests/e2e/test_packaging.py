"""kl as a user gets it: installed outside the checkout, with its base dependencies only."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.console import Console
from tests.support.processes import clean_env, run
from tests.support.server import Server
from tests.support.stack import resources
from tests.support.user import REGISTRY_ENV

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def copy_sources(target, env):
    """What a commit of the working tree would hold."""
    listing = ["git", "-c", "safe.directory=*", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in run(listing, cwd=ROOT, env=env).stdout.split("\0"):
        if (ROOT / name).is_file() and not name.startswith("tests/"):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def install(root, source, python):
    env, sources = clean_env(root / "home", **REGISTRY_ENV), root / "sources"
    copy_sources(sources, env)
    if source == "wheel":  # By way of the sdist, which is tested with it.
        run([UV, "build", "--python", sys.executable, "--out-dir", root / "dist"], cwd=sources, env=env)
        (requirement,) = (root / "dist").glob("*.whl")
    else:
        for command in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-mt"]):
            run(["git", *command], cwd=sources, env=env)
        requirement = f"kilolock @ git+{sources.as_uri()}"
    run([UV, "venv", "--python", python, "venv"], cwd=root, env=env)
    shutil.copy(ROOT / "constraints.txt", root)
    run([UV, "pip", "install", "--python", "venv", "--constraint", "constraints.txt", requirement], cwd=root, env=env)
    shutil.rmtree(sources)
    return root / "venv/bin/kl"


@pytest.mark.parametrize(
    ("source", "release", "python"),
    [("wheel", tools.TERRAFORM, "python-3.13"), pytest.param("git", tools.TOFU, None, marks=pytest.mark.exhaustive)],
)
def test_an_installed_kl_serves_applies_and_completes(tmp_path, monkeypatch, source, release, python):
    installed = install(tmp_path, source, tools.binary(python) if python else sys.executable)
    stack = tmp_path / "stack"
    stack.mkdir()
    env = clean_env(tmp_path / "home", KL_IAC_BIN=tools.binary(release))
    env["PATH"] = f"{installed.parent}:{env['PATH']}"

    def kl(*args, **options):
        return run([installed, *args], cwd=stack, env=env, **options)

    assert list(tmp_path.glob("venv/lib/*/site-packages/kl/py.typed"))
    monkeypatch.setattr("tests.support.server.KL", installed)
    with Server(tmp_path / "server") as server:
        kl("login", server.url, input=server.token)
        kl("init", "--state", "app", "--server", server.url)
        server.limit("default/default/app", hard=5)
        for count, code in [(3, 0), (6, 3)]:
            (stack / "main.tf").write_text(resources(count))
            kl("apply", "--auto-approve", expect=code)
        assert kl("quota", "remaining", "--json").json["state"]["current"] == 3
        (stack / "main.tf").write_text(resources(3) + resources(1, "scoped") + resources(1, "changed"))
        kl("plan", "--target", "terraform_data.scoped", "--out", "saved", "--soft-lock-id", "pr-1")
        kl("apply", "saved")
        kl("apply", "--changed", "--auto-approve")
        kl("drift", ".")
        stand_in = run([installed.with_name(f"kl-{release.partition('-')[0]}"), "state", "list"], cwd=stack, env=env)
        assert len(stand_in.stdout.split()) == 5
        with Console(server) as console:
            assert "default/default/app" in console.get(kl("ui", "--print").stdout.strip()).text
            assert console.get("static/console.css").is_success
    assert "`toolchain` extra" in kl("iac", "install", "tofu", "1.9.1", expect=1).stderr

    script = """
        kl --show-completion > completion.bash && source completion.bash
        tab() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _kl_completion kl; echo "${COMPREPLY[@]}"; }
        tab kl quota rem; tab kl plan --soft-lock-i
    """
    assert run(["bash", "-c", script], cwd=stack, env=env).stdout.split() == ["remaining", "--soft-lock-id"]

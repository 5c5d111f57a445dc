"""A plan that fits, one that warns and one that is refused, with real Terraform and a throw-away server."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KL = [sys.executable, "-m", "kl"]
STATE = "demo/dev/app"
FALLBACK = ("tofu", "1.11.5")
OVER_QUOTA = 3


def own_environment() -> dict[str, str]:
    """Only your choice of Terraform carries over, so that the demo cannot touch a server or a state of yours."""
    kept = {k: v for k, v in os.environ.items() if k.startswith("KL_IAC_") or not k.startswith(("KL_", "TF_"))}
    return kept | {"KL_TOKEN": f"kl_{secrets.token_urlsafe(32)}", "CHECKPOINT_DISABLE": "1", "TF_IN_AUTOMATION": "1"}


@contextmanager
def server(folder: Path, env: dict[str, str]) -> Iterator[str]:
    log = folder / "server.log"
    with log.open("w") as file:
        command = [*KL, "serve", "--port", "0", "--data-dir", str(folder / "data")]
        process = subprocess.Popen(command, env=env | {"KL_ADMIN_TOKEN": env["KL_TOKEN"]}, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 120
        while not (found := re.search(r"listening on (http://127\.0\.0\.1:\d+)", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The server did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield found[1]
    finally:
        process.terminate()
        process.wait()


def tour(stack: Path, url: str, env: dict[str, str]) -> None:
    def step(title: str, *args: str, expect: int = 0) -> None:
        print(f"\n==> {title}\n$ kl {' '.join(args)}", flush=True)
        code = subprocess.run([*KL, *args], cwd=stack, env=env, stdin=subprocess.DEVNULL).returncode
        if code != expect:
            sys.exit(f"The demo stops: kl exited {code}, not {expect}.")

    def ask(*args: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([*KL, *args, "--json"], cwd=stack, env=env, capture_output=True)

    asked_for = env.get("KL_IAC_BIN") or env.get("KL_IAC_VERSION")
    if not asked_for and ask("iac", "which").returncode:
        step("Neither Terraform nor OpenTofu is found, so install one", "iac", "install", *FALLBACK)
        env = env | dict(zip(("KL_IAC_BIN", "KL_IAC_VERSION"), FALLBACK, strict=True))
    step("The program that kl runs", "iac", "which")
    step("Point the directory at the server", "init", "--state", STATE, "--server", url)
    step("Warn above 3 resources, refuse above 5", "quota", "set", "--state", STATE, "--soft", "3", "--hard", "5")
    step("A plan that fits", "apply", "-auto-approve", "-var", "servers=3")
    step("A plan that warns", "apply", "-auto-approve", "-var", "servers=5")
    step("A plan that is refused", "apply", "-auto-approve", "-var", "servers=6", expect=OVER_QUOTA)
    step("The headroom", "quota", "remaining")
    count = json.loads(ask("quota", "remaining").stdout)["state"]["current"]
    print(f"\nThe last apply exited {OVER_QUOTA}, and the state holds {count} resources.")


def main() -> None:
    env = own_environment()
    print("Starting a throw-away server.", flush=True)
    with tempfile.TemporaryDirectory(prefix="kl-demo-") as name, server(Path(name), env) as url:
        stack = Path(name, "stack")
        stack.mkdir()
        shutil.copy(Path(__file__).with_name("main.tf"), stack)
        tour(stack, url, env)
    print("The server and its data are gone. README.md has steps like these to do by hand.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)

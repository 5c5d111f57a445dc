"""Stacks that call remote modules, under --all --changed in a fresh checkout."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.repository import data, output, read


@pytest.fixture
def registry(tmp_path, repo):
    """Every module of registry.invalid is the tag v1.0.0 of the Git repository in `module`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_download = self.path.endswith("/download")
            self.send_response(204 if is_download else 200)
            self.send_header("X-Terraform-Get", f"git::file://{tmp_path}/module?ref=v1.0.0")
            self.end_headers()
            if not is_download:
                self.wfile.write(json.dumps({"modules": [{"versions": [{"version": "1.0.0"}]}]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        services = f'{{ "modules.v1" = "http://127.0.0.1:{server.server_port}/" }}'
        config = repo.write("cli.tfrc", f'host "registry.invalid" {{\n  services = {services}\n}}\n')
        repo.env["TF_CLI_CONFIG_FILE"] = str(config)
        yield
        server.shutdown()


@pytest.mark.parametrize(
    "pin", ["tag", *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("commit", "version"))]
)
def test_a_pinned_module_needs_no_init_and_what_it_reads_makes_its_stack_wait(repo, registry, tmp_path, pin):
    source = tmp_path / "module"
    source.mkdir()
    (source / "main.tf").write_text(repo.reader("net") + data("host", read("net", "cidr")))

    def git(words):
        return subprocess.check_output(["git", *words.split()], cwd=source, env=repo.env, text=True).strip()

    for words in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm one", "tag v1.0.0"):
        git(words)
    pinned = {
        "tag": f'source = "git::file://{source}?ref=v1.0.0"',
        "commit": f'source = "git::file://{source}?ref={git("rev-parse HEAD")}"',
        "version": 'source = "registry.invalid/acme/host/null"\nversion = "1.0.0"',
    }
    repo.stack("net", output("cidr", '"one"') + output("note", '"a"'))
    # The root module reads the same state, for an output that stays as it is.
    repo.stack("app", f'module "m" {{\n{pinned[pin]}\n}}\n' + data("note", read("net", "note")), reads=["net"])
    repo.run("apply", "--all", "--changed", "-auto-approve")
    repo.check_out_afresh()
    assert set(repo.statuses("plan", "--all", "--changed").values()) == {"unchanged"}
    assert not list(repo.root.glob("*/.terraform"))

    repo.stack("net", output("cidr", '"two"') + output("note", '"a"'))
    assert repo.statuses("apply", "--all", "--changed", "-auto-approve") == {"net": "applied", "app": "applied"}
    assert repo.inputs("app") == {"host": "two", "note": "a"}

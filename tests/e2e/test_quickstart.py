import re
import sys
from pathlib import Path

from tests.support.processes import clean_env, run
from tests.support.user import REGISTRY_ENV

DEMO = Path(__file__).parents[2] / "examples/quickstart/demo.py"


def test_the_demo_on_a_machine_with_no_binary(tmp_path):
    scratch, home = tmp_path / "tmp", tmp_path / "home"
    scratch.mkdir()
    env = clean_env(home, PATH=tmp_path / "bin", TMPDIR=scratch, KL_STATE="not/this/one", **REGISTRY_ENV)
    joined = ["/bin/sh", "-c", '"$0" "$1" 2>&1', sys.executable, DEMO]
    steps = dict(re.findall(r"==> (.*)\n((?:(?!==> ).*\n)*)", run(joined, cwd=tmp_path, env=env).stdout))
    assert "OpenTofu 1.11.5 is installed" in steps["Neither Terraform nor OpenTofu is found, so install one"]
    assert "3 added" in steps["A plan that fits"]
    assert "Warning" not in steps["A plan that fits"]
    assert "2 added" in steps["A plan that warns"]
    assert "soft limit" in steps["A plan that warns"]
    assert "hard limit" in steps["A plan that is refused"]
    assert "Creating" not in steps["A plan that is refused"]
    assert "the state holds 5 resources" in steps["The headroom"]
    assert list(scratch.iterdir()) == []
    assert not (home / ".config/kilolock").exists()

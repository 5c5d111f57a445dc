"""The real programs that tests and benchmarks run. They are installed on first use; none is ever skipped."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from kl.terraform.binaries.conda import install_package

MATRIX = ["terraform-1.5.7", "terraform-1.9.8", "terraform-1.15.5", "tofu-1.9.1", "tofu-1.11.5"]
TERRAFORM, TOFU = LATEST = ["terraform-1.15.5", "tofu-1.11.5"]
OLDER = [name for name in MATRIX if name not in LATEST]
PACKAGES = {name: name.replace("tofu", "opentofu").replace("-", "==") for name in MATRIX} | {
    "postgresql": "postgresql=18",
    "actionlint": "actionlint=1.7",
    "provider-local": "terraform-provider-local=2.9",
    "provider-tls": "terraform-provider-tls=4.3",
    "provider-archive": "terraform-provider-archive=2.8",
    "provider-aws": "terraform-provider-aws=6.46",
    "provider-external": "terraform-provider-external=2.4",
    "provider-random": "terraform-provider-random=3.9",
    # Its plugin library is older than the cache of schemas, and than a chosen folder for sockets.
    "provider-random-3.1": "terraform-provider-random=3.1",
    "provider-null": "terraform-provider-null=3.3",
    "provider-restapi": "terraform-provider-restapi=3.0",
    "moto": "moto=5.1",
    "terragrunt": "terragrunt=1.0",
    "conftest": "conftest=0.68",
    "python-3.13": "python=3.13",
}
# `make tools` leaves these out.
FOR_BENCHMARKS = {
    "provider-azurerm": "terraform-provider-azurerm=4.74",
    "provider-google": "terraform-provider-google=7.33",
}
# Outside the checkout and the home directory, because under root PostgreSQL runs as another user.
ROOT = Path(os.environ.get("KL_TEST_TOOLS") or Path(tempfile.gettempdir(), f"kilolock-tools-{os.getuid()}"))


# Set during each test of `make test-fast`, which must work on a machine that has none of these.
forbidden = False


def prefix(name):
    assert not forbidden, f"This test needs {name}, so mark it with @pytest.mark.slow."
    target = ROOT / name
    if not (target / ".complete").exists():
        ROOT.mkdir(parents=True, exist_ok=True)
        with open(ROOT / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (target / ".complete").exists():
                shutil.rmtree(target, ignore_errors=True)
                install_package((PACKAGES | FOR_BENCHMARKS)[name], target)
                (target / ".complete").touch()
    return target


def binary(name):
    """The path of a release such as `tofu-1.11.5`."""
    return prefix(name) / "bin" / name.partition("-")[0]


def chromium():
    """The machine's own, since conda-forge has none. As root on Debian, it is installed if it is missing."""
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if found := shutil.which(name):
            return found
    assert os.getuid() == 0, "The console's tests need Chromium on PATH. On Debian: sudo apt-get install chromium"
    subprocess.run(["apt-get", "-qq", "update"], check=True)
    install = ["apt-get", "-qq", "install", "--yes", "--no-install-recommends", "chromium", "fonts-liberation"]
    subprocess.run(install, check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    return shutil.which("chromium")


if __name__ == "__main__":
    chromium()
    for package in PACKAGES:
        prefix(package)

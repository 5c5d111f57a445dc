"""The files that each release made."""

import gzip
import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
# These open nothing but the fixtures.
ADMIN_TOKEN = "kl_fixture-admin-token-0000000000"
ENCRYPTION_KEY = "0123456789abcdef" * 4
# The port that the fixtures name. Any port that the system hands out has as many digits.
PORT = 18421


@dataclass(frozen=True)
class Release:
    commit: str

    def __str__(self):
        return self.commit

    @property
    def fixtures(self):
        return REPOSITORY / "tests/release/data" / self.commit

    def recorded(self, name):
        return json.loads((self.fixtures / name).read_text())

    def unpacked(self, name):
        return gzip.decompress((self.fixtures / name).read_bytes())

    def unpack_database(self, name, data_dir):
        data_dir.mkdir(parents=True)
        (data_dir / "kilolock.db").write_bytes(self.unpacked(name))

    def copy_for_port(self, name, target, port):
        """Copy a folder of fixtures, with the server's port changed in names, in text and inside saved plans."""
        old, new = str(PORT), str(port)
        assert len(old) == len(new), "A plan stores the length of its address."
        for path in filter(Path.is_file, (self.fixtures / name).rglob("*")):
            copy = target / str(path.relative_to(self.fixtures / name)).replace(old, new)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix != ".tfplan":
                copy.write_text(path.read_text().replace(old, new))
                shutil.copymode(path, copy)
                continue
            with zipfile.ZipFile(path) as plan, zipfile.ZipFile(copy, "w") as changed:
                for member in plan.namelist():
                    changed.writestr(member, plan.read(member).replace(f":{old}".encode(), f":{new}".encode()))


RELEASES = [Release("84ff212"), Release("033841f")]
LATEST = RELEASES[-1]

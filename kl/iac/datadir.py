"""A private TF_DATA_DIR: the user's own, except for some settings of the backend record.

The binary honours an edited record without `init`, and copies it into a saved plan.
"""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kl.errors import InvalidInputError

_RECORD = "terraform.tfstate"


@contextmanager
def private_data_dir(data_dir: Path, settings: Mapping[str, str | None]) -> Iterator[Path]:
    """A setting of None is left to its TF_HTTP_* variable, at plan and at apply, and stays out of the plan."""
    try:
        record = json.loads((data_dir / _RECORD).read_bytes())
        record["backend"]["config"].update(settings)
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        raise InvalidInputError(f"{data_dir} holds no initialized backend.", "Run `kl init` first.") from None
    with tempfile.TemporaryDirectory(prefix="kl-data-") as name:
        private = Path(name)
        for entry in data_dir.absolute().iterdir():
            if entry.name != _RECORD:
                (private / entry.name).symlink_to(entry, target_is_directory=entry.is_dir())
        (private / _RECORD).write_text(json.dumps(record), encoding="utf-8")
        yield private

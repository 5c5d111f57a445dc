"""Saved tokens. Each origin has its own file, so two logins at once cannot undo each other."""

import json
import os
import shutil
from pathlib import Path
from urllib.parse import quote

import platformdirs

from kl.core import atomic
from kl.core.files import MAX_TEXT, read_bytes
from kl.core.urls import origin, shown
from kl.errors import InvalidInputError

FORMAT_VERSION = 1


def token_path(url: str) -> Path:
    if not origin(url):
        raise InvalidInputError(f"{shown(url)!r} is not a server address.", "Write it as https://HOST.")
    name = quote(origin(url).replace("://", "_").replace(":", "_"), safe="")
    return platformdirs.user_config_path("kilolock", appauthor=False) / "credentials" / f"{name}.json"


def save_token(url: str, token: str) -> Path:
    """Replace the token for this address's origin, and return the file that holds it."""
    path = token_path(url)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    saved = {"format_version": FORMAT_VERSION, "origin": origin(url), "token": token}
    atomic.write(path, json.dumps(saved, separators=(",", ":")).encode() + b"\n")
    return path


def load_token(url: str) -> str | None:
    path = token_path(url)
    if not os.path.exists(path):
        return None
    try:
        saved = json.loads(read_bytes(path, MAX_TEXT))
    except (ValueError, RecursionError):
        saved = None
    match saved:
        case {"format_version": int(found)} if found != FORMAT_VERSION:
            raise InvalidInputError(
                f"{path} has format {found}, which this kl cannot read.", "Upgrade kl, or run `kl login` again."
            )
        case {"format_version": int(), "origin": str(saved_origin), "token": str(token)}:
            return token if token and saved_origin == origin(url) else None
    raise InvalidInputError(f"The saved token in {path} is damaged.", "Run `kl login` again.")


def exports_folder(url: str) -> Path:
    """Where `kl env` puts what a variable cannot hold. That may include the token."""
    login = token_path(url)
    return login.parent.with_name("env") / login.stem


def forget_token(url: str) -> bool:
    """Whether there was one."""
    shutil.rmtree(exports_folder(url), ignore_errors=True)
    try:
        token_path(url).unlink()
    except FileNotFoundError:
        return False
    return True

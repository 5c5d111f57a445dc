"""Where another backend keeps a workspace's state, as one line of text with no secret in it.

A `backend` block and a `terraform_remote_state` block mean the same state if they give the same line.
"""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kl.core import urls
from kl.core.names import DEFAULT

# Settings that name the account's container. Teams often keep them in a variable that is the same everywhere.
CONTAINERS = ("bucket", "storage_account_name", "container_name", "hostname", "organization", "namespace", "conn_str")
_IDENTIFYING = ("address", "key", "name", "path", "prefix", "schema_name", "secret_suffix", "workspaces", *CONTAINERS)
# For object stores: the setting that names the folder of the workspaces, and its default. A setting that is called
# `prefix` also goes before the default workspace's key.
_WORKSPACE_FOLDERS = {
    "s3": ("workspace_key_prefix", "env:"),
    "oss": ("prefix", "env:"),
    "cos": ("prefix", ""),
}
_DEFAULT_KEY = "terraform.tfstate"


def location(kind: str, config: Mapping[str, Any], workspace: str, directory: Path) -> str:
    def setting(name: str, default: str = "") -> str:
        return str(config.get(name) or default)

    def suffix(separator: str) -> str:
        return "" if workspace == DEFAULT else separator + workspace

    if kind == "local":
        path = setting("path", "terraform.tfstate")
        if workspace != DEFAULT:
            path = f"{setting('workspace_dir', 'terraform.tfstate.d')}/{workspace}/terraform.tfstate"
        return os.path.realpath(directory / path)
    if kind in _WORKSPACE_FOLDERS:
        name, default = _WORKSPACE_FOLDERS[kind]
        # An empty prefix is not the same as none.
        prefix = default if config.get(name) is None else setting(name)
        if workspace != DEFAULT:
            key = _joined(prefix, workspace, setting("key", _DEFAULT_KEY))
        else:
            key = _joined(prefix, setting("key", _DEFAULT_KEY)) if name == "prefix" else setting("key")
        return f"{kind}://{setting('bucket')}/{key}"
    if kind == "gcs":
        return "gs://" + "/".join(
            filter(None, [setting("bucket"), setting("prefix").strip("/"), f"{workspace}.tfstate"])
        )
    if kind == "azurerm":
        return (
            f"azurerm://{setting('storage_account_name')}/{setting('container_name')}/{setting('key')}{suffix('env:')}"
        )
    if kind == "pg":
        return f"pg://{_database(setting('conn_str'))}/{setting('schema_name', 'terraform_remote_state')}/{workspace}"
    if kind == "kubernetes":
        return f"kubernetes://{setting('namespace', 'default')}/tfstate-{workspace}-{setting('secret_suffix')}"
    if kind == "consul":
        return f"consul://{setting('path')}{suffix('-env:')}"
    if kind == "http":
        return _plain_url(urls.without_credentials(setting("address")).partition("?")[0])
    if kind in ("remote", "cloud"):
        name = _hosted_workspace(kind, config.get("workspaces"), workspace)
        return (
            f"{setting('hostname', 'app.terraform.io').lower().removesuffix(':443')}/{setting('organization')}/{name}"
        )
    return f"{kind}://" + "/".join(filter(None, [setting("bucket"), setting("prefix"), workspace, setting("key")]))


def _joined(*parts: str) -> str:
    """As Go's `path.Join`, with which the backends build a key."""
    return posixpath.normpath("/".join(filter(None, parts)))


def _plain_url(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    port = {"http": ":80", "https": ":443"}.get(scheme.lower(), "")
    return f"{scheme.lower()}{separator}{host.lower().removesuffix(port)}{slash}{path}" if separator else url


def names_a_place(config: Mapping[str, Any]) -> bool:
    """Whether these settings say which state is meant, or leave that to -backend-config or the environment."""
    return any(config.get(name) for name in _IDENTIFYING if name not in CONTAINERS)


def _database(connection: str) -> str:
    """Only the database's name: one server has many host names, and the rest may hold a password."""
    if "://" in connection:
        return connection.rpartition("@")[2].partition("?")[0].rpartition("/")[2]
    words = dict(word.split("=", 1) for word in connection.split() if "=" in word)
    return words.get("dbname", "") if words else connection


def _hosted_workspace(kind: str, settings: Any, workspace: str) -> str:
    if isinstance(settings, list) and settings:
        settings = settings[0]
    if kind == "cloud" or not isinstance(settings, dict):
        return workspace
    prefix = str(settings.get("prefix") or "")
    return str(settings.get("name") or prefix + workspace.removeprefix(prefix))

"""Where a provider builds things, as far as this machine decides it: its variables, and the files that it is given.

A file counts by its content, since CI jobs write such files to a new place each time.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from kl.changed import kubeconfig
from kl.changed.aws_profile import AwsProfiles
from kl.changed.files import Lookup
from kl.changed.inputs import PlanInputs
from kl.changed.secret_hashes import secret_hash
from kl.config import providers
from kl.config.alternatives import Unknown
from kl.config.evaluator import Evaluator
from kl.config.providers import is_credential, variables_of
from kl.config.references import usage_of
from kl.config.syntax import Node
from kl.core.digests import digest
from kl.core.slicing.units import Unit

_USE_AWS_PROFILES = ("aws", "awscc")
_USE_KUBECONFIG = ("kubernetes", "helm", "kubectl", "kustomization", "flux", "k8s")
_KUBECONFIG_ARGUMENTS = ("config_path", "config_paths", "kubeconfig_path")
_KUBECONFIG_VARIABLES = ("KUBE_CONFIG_PATH", "KUBE_CONFIG_PATHS", "KUBE_CONFIG", "KUBECONFIG_PATH")
_AWS_FILE_ARGUMENTS = ("shared_config_files", "shared_credentials_files", "shared_credentials_file")
_NAMES_A_FILE = re.compile(r".+_paths?|(?:.+_)?(?:files?|filename)")
# What a provider reads when nothing names another file.
_DEFAULT_FILES = {
    "akamai": "~/.edgerc",
    "databricks": "~/.databrickscfg",
    "oci": "~/.oci/config",
    "openstack": "clouds.yaml:~/.config/openstack/clouds.yaml:/etc/openstack/clouds.yaml",
    "ovh": "ovh.conf:~/.ovh.conf:/etc/ovh.conf",
    "postgresql": "~/.pg_service.conf",
    "scaleway": "~/.config/scw/config.yaml",
    "snowflake": "~/.snowflake/config",
}


class Target(NamedTuple):
    """`why_incomplete` says why the hash may miss a change. Empty if it cannot."""

    hash: bytes
    why_incomplete: str


def target_of(inputs: PlanInputs, unit: Unit) -> Target:
    """`unit` stands for all the provider's blocks in one module. There may be none."""
    type_ = inputs.tree.module_at(unit.module).provider_type(unit.name.removeprefix("provider."))
    bodies = inputs.tree.code(unit)
    if not unit.module and all(body.argument("alias") for body in bodies):
        bodies = [*bodies, Node("body")]
    readers = [_Reader(inputs, type_, _arguments(inputs.evaluator, unit, body)) for body in bodies]
    facts = sorted({fact for reader in readers for fact in reader.read()})
    # An address may hold a password, and so may a variable that does not look like a credential.
    hashed = secret_hash(digest(*map(os.fsencode, facts)), inputs.state_name, type_) if facts else digest()
    return Target(hashed, max((reader.why_incomplete for reader in readers), default=""))


def _arguments(evaluator: Evaluator, unit: Unit, body: Node) -> dict[str, list[str | Unknown]]:
    """The values that each argument may have, at any depth. A null counts as empty text."""
    found: defaultdict[str, list[str | Unknown]] = defaultdict(list)
    for argument, site in usage_of(body).settings:
        if providers.LABELS.isdisjoint(site.within):
            values = evaluator.at(unit, site)
            # A `dynamic` block may be left out.
            found[argument] += [""] if None in values or "dynamic" in site.within else []
            for name, value in evaluator.leaves(values, argument):
                found[name].append(value)
    return found


@dataclass
class _Reader:
    """For one provider block."""

    inputs: PlanInputs
    type: str
    arguments: dict[str, list[str | Unknown]]
    why_incomplete: str = ""
    facts: set[str] = field(default_factory=set)

    def read(self) -> set[str]:
        variables, arguments = variables_of(self.type, self.inputs.environ), set(self.arguments)
        if self.type in _USE_AWS_PROFILES:
            self._add_aws()
            arguments -= set(_AWS_FILE_ARGUMENTS)
        elif self.type in _USE_KUBECONFIG:
            self._add_kubeconfig()
            arguments -= set(_KUBECONFIG_ARGUMENTS)
            variables = {name: value for name, value in variables.items() if name not in _KUBECONFIG_VARIABLES}
        for name, value in variables.items():
            if not self._add_files(name, value.split(os.pathsep)):
                self.facts.add(f"{name}={value}")
        for name in sorted(arguments):
            # A command is a program that fetches a credential.
            if not is_credential(name.removesuffix("s")) and name not in ("command", "args"):
                self._add_files(name, self._paths(name))
        self._add_files("default", _DEFAULT_FILES.get(self.type, "").split(":"))
        return self.facts

    def _add_files(self, name: str, paths: list[str]) -> bool:
        """False if none of them is a file."""
        files = [path for path in map(self._absolute, paths) if os.path.isfile(path)]
        hashes = [self.inputs.files.hash(Lookup(path)) for path in files]
        if None in hashes:
            self.why_incomplete = f"the file in its provider's setting {name} cannot be read"
        elif files:
            self.facts.add(f"{name}:{digest(*filter(None, hashes)).hex()}")
        return bool(files)

    def _absolute(self, path: str) -> str:
        home = self.inputs.environ.get("HOME", os.sep)
        return os.path.join(self.inputs.tree.directory, re.sub("^~(?=/)", lambda _: home, path))

    def _paths(self, *names: str) -> list[str]:
        """What the arguments may name. A file that another block writes is covered by that block's key."""
        for name in names:
            for each in self.arguments.get(name, ()):
                if isinstance(each, Unknown) and not each.stored and _NAMES_A_FILE.fullmatch(name):
                    self.why_incomplete = f"the path in its provider's argument {name} cannot be worked out"
        return [each for name in names for each in self.arguments.get(name, ()) if each and isinstance(each, str)]

    def _is_set(self, name: str) -> bool:
        return bool(self.arguments.get(name)) and "" not in self.arguments[name]

    def _choices(self, name: str, otherwise: str = "") -> list[str] | None:
        """None if the argument may have any value."""
        values = self.arguments.get(name) or [""]
        texts = [each or otherwise for each in values if isinstance(each, str)]
        return texts if len(texts) == len(values) else None

    def _add_aws(self) -> None:
        profiles = AwsProfiles(self.inputs.environ, list(map(self._absolute, self._paths(*_AWS_FILE_ARGUMENTS))))
        for profile in self._choices("profile") or ["", *profiles.names]:
            found = {"endpoints": profiles.endpoints(profile)}
            if not self._is_set("region"):
                found["region"] = profiles.region(profile)
            # With either argument, the code says which account is meant, whoever runs it.
            if not self._is_set("role_arn") and not self._is_set("access_key"):
                found["account"] = profiles.account(profile)
            self.facts |= {f"{profile} {name} {value}" for name, value in found.items() if value}

    def _add_kubeconfig(self) -> None:
        environ = self.inputs.environ
        paths = self._paths(*_KUBECONFIG_ARGUMENTS)
        if not any(map(self._is_set, _KUBECONFIG_ARGUMENTS)):
            named = [environ[name] for name in _KUBECONFIG_VARIABLES if environ.get(name)]
            if not named and not self._is_set("host") and not environ.get("KUBE_HOST"):
                named = [environ.get("KUBECONFIG") or "~/.kube/config"]
            paths += [path for each in named for path in each.split(os.pathsep)]
        contexts = self._choices("config_context", environ.get("KUBE_CTX", ""))
        clusters = self._choices("config_context_cluster", environ.get("KUBE_CTX_CLUSTER", ""))
        texts = [text for path in paths if (text := self.inputs.files.text(self._absolute(path)))]
        self.facts |= kubeconfig.clusters_in(texts, contexts, clusters)

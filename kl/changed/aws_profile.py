"""The region and the account that the AWS provider takes from the environment or a profile.

A laptop's profile and a CI job's variables give the same answer if they lead to the same place.
"""

import base64
import configparser
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from kl.errors import InvalidInputError

_FILES = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
# Only keys made since 2019 hold their account, and those have their first bit set.
_KEY_WITH_ACCOUNT = re.compile(r"A[KS]IA([Q-Z2-7][A-Z2-7]{15})")


class AwsProfiles:
    """`more_files` are those that a provider block names. A `profile` is the one that it names, or empty."""

    def __init__(self, environ: Mapping[str, str], more_files: Sequence[str]) -> None:
        self._environ = environ
        self._sections: defaultdict[str, dict[str, str]] = defaultdict(dict)
        folder = os.path.join(environ.get("HOME", os.sep), ".aws")
        for path in (*(environ.get(each) or os.path.join(folder, name) for each, name in _FILES.items()), *more_files):
            parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
            try:
                parser.read([path] if os.path.isfile(path) else [], "utf-8-sig")
            except (configparser.Error, UnicodeError, AttributeError):
                # The parser's message would quote a line, which may hold a secret.
                raise InvalidInputError(f"The AWS profiles in {path} cannot be read.") from None
            for section in parser.sections():
                self._sections[" ".join(section.split()).removeprefix("profile ")] |= parser[section]

    @property
    def names(self) -> list[str]:
        return list(self._sections)

    def region(self, profile: str) -> str:
        return self._variable("AWS_REGION", "AWS_DEFAULT_REGION") or self._settings(profile).get("region") or ""

    def endpoints(self, profile: str) -> str:
        settings = self._settings(profile)
        services = self._sections.get(f"services {settings.get('services')}", {})
        return (settings.get("endpoint_url") or "") + "".join(sorted(map(repr, services.items())))

    def account(self, profile: str) -> str:
        """Its number or, where only AWS could tell, the profile's name. Empty if there is neither."""
        if not profile and (key := self._variable("AWS_ACCESS_KEY_ID")):
            return _account_of_key(key) or self._variable("AWS_ACCOUNT_ID")
        if not profile and self._variable("AWS_WEB_IDENTITY_TOKEN_FILE"):
            return _account_of_role(self._variable("AWS_ROLE_ARN"))
        settings = self._settings(profile)
        return (
            _account_of_role(settings.get("role_arn") or "")
            or _account_of_key(settings.get("aws_access_key_id") or "")
            or settings.get("sso_account_id")
            or settings.get("aws_account_id")
            or self._variable("AWS_ACCOUNT_ID")
            or ("" if self._name(profile) == "default" else self._name(profile))
        )

    def _variable(self, *names: str) -> str:
        return next(filter(None, map(self._environ.get, names)), "")

    def _name(self, profile: str) -> str:
        return profile or self._variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE") or "default"

    def _settings(self, profile: str) -> Mapping[str, str]:
        return self._sections.get(self._name(profile), {})


def _account_of_role(arn: str) -> str:
    return "".join(arn.split(":")[4:5])


def _account_of_key(key_id: str) -> str:
    """After that first bit, the next 40 are the account's number."""
    if not (match := _KEY_WITH_ACCOUNT.fullmatch(key_id)):
        return ""
    return f"{int.from_bytes(base64.b32decode(match[1])) >> 39 & (2**40 - 1):012}"

"""The region that the AWS provider takes from a profile, when neither its block nor the environment names one."""

import configparser
import os
from collections.abc import Mapping

from kl.errors import InvalidInputError

_FILES = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}


def with_region(environ: Mapping[str, str], profile: str | None) -> Mapping[str, str]:
    """As if AWS_REGION named that region, so that a laptop's profile and a CI job's variable give one key.

    `profile` is the one that the provider's block names, if it does.
    """
    if environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION"):
        return environ
    profile = profile or environ.get("AWS_PROFILE") or environ.get("AWS_DEFAULT_PROFILE") or "default"
    region = None
    for variable, name in _FILES.items():
        path = environ.get(variable) or os.path.join(environ.get("HOME", os.sep), ".aws", name)
        parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
        try:
            parser.read(path, "utf-8-sig")
        except (configparser.Error, UnicodeError, AttributeError):
            # The parser's message would quote a line, which may hold a secret.
            raise InvalidInputError(f"The AWS region in {path} cannot be read.") from None
        for section in parser.sections():
            if section.split() in ([profile], ["profile", profile]):
                region = parser[section].get("region") or region
    return {**environ, "AWS_REGION": region} if region else environ

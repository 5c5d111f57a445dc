"""A trust rule's claims, as a person types them."""

from collections.abc import Sequence

from kl.errors import UsageError


def parse_claims(given: Sequence[str]) -> dict[str, str]:
    claims: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise UsageError(f"The claim {text!r} is not NAME=VALUE.", "Write it like repository=acme/infra.")
        if claims.setdefault(name, value) != value:
            raise UsageError(f"The claim {name} is given twice.", "Add one rule for each value.")
    return claims

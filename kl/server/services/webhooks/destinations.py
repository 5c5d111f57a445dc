"""Which addresses a webhook may have. A tenant must not be able to make the server call into its own network."""

import socket
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network, ip_address
from urllib.parse import SplitResult, urlsplit

from kl.core import urls
from kl.errors import ForbiddenError, InvalidInputError

_NAT64 = IPv6Network("64:ff9b::/96")
# Azure's platform address lies in public space, but leads to the machine's own host.
_HOST_SERVICES = {ip_address("168.63.129.16")}


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        # These carry an IPv4 address, which is where a connection ends up.
        carried = ip_address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if carried:
            return is_public(str(carried))
        if ip.is_site_local or ip.teredo:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or ip in _HOST_SERVICES)


def parse_url(text: str) -> SplitResult:
    # The address is not repeated, because its path may be a secret.
    if not (urls.origin(text) and text.isascii() and " " not in text.strip()):
        raise InvalidInputError("The webhook's address is not valid.", "Give an https:// or http:// address, in ASCII.")
    url = urlsplit(text.strip())
    if "@" in url.netloc:
        raise InvalidInputError(
            "The webhook's address holds a user or password.", "Leave them out, and check the signature instead."
        )
    return url


def require_public(url: SplitResult) -> None:
    """Refuse early what is plainly private. A name can change its address, so each connection is judged too."""
    host = (url.hostname or "").rstrip(".")
    private = host == "localhost" or host.endswith(".localhost")
    # This looks nothing up. It reads every spelling of a number that a connection would, such as 2130706433.
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)
        private = not all(is_public(str(entry[4][0])) for entry in found)
    if private:
        raise ForbiddenError(
            f"{host} is a loopback or private address, which only an admin of the whole server may name.",
            "Give a public address, or ask such an admin to add the webhook for your prefix.",
        )

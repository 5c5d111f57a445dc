"""Whom kl trusts, and how it proves who it is. A server that the binary accepts, kl accepts too."""

import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import certifi

from kl.core.hosts import ConnectionOptions
from kl.errors import InvalidInputError
from kl.terraform import scratch


def client_context(options: ConnectionOptions, ca_bundle: str | None, environ: Mapping[str, str]) -> ssl.SSLContext:
    if ca_bundle or options.skip_verification or options.ca_pem or options.certificate_pem or options.private_key_pem:
        return _new_context(options, ca_bundle, environ)
    return _system_context(environ.get("SSL_CERT_FILE", ""), environ.get("SSL_CERT_DIR", ""))


@cache
def _system_context(file: str, folders: str) -> ssl.SSLContext:
    """Loading the system's authorities is slow, and under --all each stack has a client of its own."""
    return _new_context(ConnectionOptions(), None, {"SSL_CERT_FILE": file, "SSL_CERT_DIR": folders})


def _new_context(options: ConnectionOptions, ca_bundle: str | None, environ: Mapping[str, str]) -> ssl.SSLContext:
    # Not ssl.create_default_context: from Python 3.13 that refuses a private CA with no key usage, which Go accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go trusts any certificate that it is given, an intermediate one too.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if options.skip_verification:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca_bundle:
        _load_bundle(context, ca_bundle)
    elif options.ca_pem:
        _load_backends_authority(context, options.ca_pem)
    else:
        _load_system_authorities(context, environ)
    if options.certificate_pem or options.private_key_pem:
        _load_identity(context, options)
    return context


def _load_bundle(context: ssl.SSLContext, path: str) -> None:
    try:
        context.load_verify_locations(cafile=path)
    except OSError as error:
        raise InvalidInputError(
            f"The CA bundle {path} cannot be read: {error.strerror}.", "Name a file of PEM certificates."
        ) from None


def _load_backends_authority(context: ssl.SSLContext, pem: str) -> None:
    try:
        context.load_verify_locations(cadata=pem.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise InvalidInputError(
            "The backend's client_ca_certificate_pem holds no certificate.", "Give it the PEM text, not a file's name."
        ) from None


def _load_system_authorities(context: ssl.SSLContext, environ: Mapping[str, str]) -> None:
    if bundle := environ.get("SSL_CERT_FILE"):
        _load_bundle(context, bundle)
    else:
        context.load_verify_locations(cafile=certifi.where())
        context.load_default_certs()
    # Go reads every file in these folders, where OpenSSL would look only for names that are hashes.
    for folder in filter(os.path.isdir, environ.get("SSL_CERT_DIR", "").split(os.pathsep)):
        for path in Path(folder).iterdir():
            with suppress(OSError):
                context.load_verify_locations(cafile=path)


def _load_identity(context: ssl.SSLContext, options: ConnectionOptions) -> None:
    # The ssl module reads a key only from a file.
    with scratch.secret_file(
        f"{options.certificate_pem}\n{options.private_key_pem}\n".encode("ascii", "ignore")
    ) as path:
        try:
            context.load_cert_chain(path, password="")
        except ssl.SSLError:
            raise InvalidInputError(
                "The backend's client_certificate_pem and client_private_key_pem are not a certificate and its key.",
                "Set both to PEM text. The key must have no passphrase.",
            ) from None

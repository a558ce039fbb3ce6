"""The certificate authorities that an index may be signed by."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.support.files import cache_folder, write_atomically
from matrix_bisect.support.serial import digest

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z\d+/=]+-----END CERTIFICATE-----")
_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# A Python that was built on another system does not know where this one keeps its certificates.
_SYSTEM_FOLDERS = ("/etc/ssl/certs", "/etc/pki/tls/certs")


@dataclass(frozen=True)
class _Bundle:
    """A file of certificates, which is named by its content."""

    filename: str
    content: str


def trusted_bundle(configured: str | None) -> str:
    """
    Return the path of one file with every authority that pip or uv would trust.

    Those are the public ones, the system's, those in the usual variables, and those in the file or folder `configured`.
    """
    bundle = _combine(_trusted_places(configured))
    path = cache_folder() / "fetched" / bundle.filename
    if not path.exists():
        write_atomically(path, bundle.content)
    return str(path)


def _trusted_places(configured: str | None) -> frozenset[Path]:
    """Return the files and folders that hold trusted certificates."""
    import ssl

    import certifi

    system = ssl.get_default_verify_paths()
    places = [certifi.where(), system.cafile, system.capath, configured]
    for variable in _VARIABLES:
        places += os.environ.get(variable, "").split(os.pathsep)
    replaces_the_systems = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if not replaces_the_systems:
        places += _SYSTEM_FOLDERS
    return frozenset(Path(place).expanduser() for place in places if place)


@functools.cache
def _combine(places: frozenset[Path]) -> _Bundle:
    """Return a bundle of all the certificates in these files and folders."""
    certificates: set[bytes] = set()
    for place in places:
        files = place.glob("*") if os.path.isdir(place) else [place]
        for file in files:
            with contextlib.suppress(OSError):  # as for the installers, what cannot be read is not trusted
                certificates.update(_CERTIFICATE.findall(file.read_bytes()))
    text = b"\n".join(sorted(certificates)).decode()
    return _Bundle(f"authorities-{digest(text)}.pem", text + "\n")

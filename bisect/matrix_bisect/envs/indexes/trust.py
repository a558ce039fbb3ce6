"""The certificate authorities that an index may be signed by."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from pathlib import Path

from matrix_bisect.support.files import cache_folder, write_atomically
from matrix_bisect.support.serial import digest

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z\d+/=]+-----END CERTIFICATE-----")
_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# A Python that was built on another system does not know where this one keeps its certificates.
_SYSTEM_FOLDERS = ("/etc/ssl/certs", "/etc/pki/tls/certs")


def trusted_bundle(configured: str | None) -> str:
    """
    Return one file with every authority that pip or uv would trust: the public ones, the system's, those in
    the usual variables, and those in the file or folder `configured`.
    """
    import ssl

    import certifi

    system = ssl.get_default_verify_paths()
    places = [certifi.where(), system.cafile, system.capath, configured]
    places += [place for name in _VARIABLES for place in os.environ.get(name, "").split(os.pathsep)]
    if not os.environ.get("SSL_CERT_FILE") and not os.environ.get("SSL_CERT_DIR"):
        places += _SYSTEM_FOLDERS
    name, content = _combine(frozenset(Path(place).expanduser() for place in places if place))
    bundle = cache_folder() / "fetched" / name
    if not bundle.exists():
        write_atomically(bundle, content)
    return str(bundle)


@functools.cache
def _combine(places: frozenset[Path]) -> tuple[str, str]:
    """Return a name and the content for a file with all the certificates in these files and folders."""
    found: set[bytes] = set()
    for place in places:
        for file in place.glob("*") if os.path.isdir(place) else [place]:
            with contextlib.suppress(OSError):  # as for the installers, what cannot be read is not trusted
                found.update(_CERTIFICATE.findall(file.read_bytes()))
    text = b"\n".join(sorted(found)).decode()
    return f"authorities-{digest(text)}.pem", text + "\n"

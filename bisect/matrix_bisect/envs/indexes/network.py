"""
Our own requests to an index, with the credentials, certificates and proxies that the installers would use.

`requests` is imported only when it is needed, as most runs leave all their requests to uv.
"""

from __future__ import annotations

import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.secrets import without_credentials

from .credentials import basic, stored_authorization
from .settings import InstallerSettings, Location
from .trust import trusted_bundle

if TYPE_CHECKING:
    import requests

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_LONGEST_WAIT = 60.0  # for one request, over all the times that an index says Retry-After

_authorizations: dict[str, str] = {}  # by the URL of an index: what a store of credentials gave last


class Refused(SetupFailed):
    """An index answered with an error."""

    def __init__(self, url: str, response: requests.Response) -> None:
        self.status = response.status_code
        self.had_credentials = "Authorization" in response.request.headers
        remedy = "; check its credentials" if self.status in (401, 403) else ""
        if "Retry-After" in response.headers:
            remedy = f"; it asks to wait (Retry-After: {response.headers['Retry-After']}), so try again later"
        super().__init__("infra", f"the index {url} answered {self.status} {response.reason}{remedy}")


def host_of(url: str) -> str:
    return urlsplit(without_credentials(url)).netloc


def place_of(url: str, places: Iterable[Location]) -> Location:
    """Return the index that a URL belongs to, as its credentials are those of the URL too."""
    on_host = [place for place in places if host_of(place.url) == host_of(url)]
    above = [place for place in on_host if url.startswith(without_credentials(place.url).rstrip("/") + "/")]
    return next(iter(above or on_host), Location(url))


def fetch(
    url: str,
    place: Location,
    settings: InstallerSettings,
    *,
    stream: bool = False,
    pause: Callable[[float], object] = time.sleep,
) -> requests.Response | None:
    """Return the answer, or None for 404. Passing faults are tried again, and the rest raise SetupFailed."""
    url = without_credentials(url)
    if settings.offline:
        raise SetupFailed("infra", f"cannot ask the index {url}, as uv is set to be offline")
    if place.options.get("authenticate") == "always":
        _look_for_credentials(url, place, settings, again=False)
    sent = _authorizations.get(place.url)
    response = _get(url, place, settings, stream)
    # A stored token may have been renewed. 403 and 404 mostly mean an absent package, too often to look each time.
    if response.status_code in (401, 403, 404):
        _look_for_credentials(url, place, settings, again=response.status_code == 401)
        if _authorizations.get(place.url, "") not in ("", sent):
            response.close()
            response = _get(url, place, settings, stream)
    retries, waited = 0, 0.0
    while response.status_code in _PASSING_FAULTS:
        wait = _asked_wait(response)
        if wait is None and retries < settings.retries:
            wait = 0.3 * 2**retries
            retries += 1
        if wait is None or waited + wait > _LONGEST_WAIT:
            break
        response.close()
        pause(wait)
        waited += wait
        response = _get(url, place, settings, stream)
    if response.ok:
        return response
    response.close()
    if response.status_code == 404:
        return None
    raise Refused(url, response)


def _asked_wait(response: requests.Response) -> float | None:
    """Return the seconds that Retry-After asks for. It may hold a number or a date."""
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    try:
        return max(1.0, Retry().parse_retry_after(response.headers.get("Retry-After", "")))
    except InvalidHeader:
        return None


def _look_for_credentials(url: str, place: Location, settings: InstallerSettings, *, again: bool) -> None:
    """Look for stored credentials, for the following requests to this index."""
    has_password = bool(place.credentials and place.credentials[1])
    if has_password or host_of(url) != host_of(place.url) or place.options.get("authenticate") == "never":
        return
    if again or place.url not in _authorizations:
        _authorizations[place.url] = stored_authorization(place, settings) or ""


@functools.cache
def _session(retries: int) -> requests.Session:
    """Return a session, which keeps its connections open from one package to the next."""
    import requests
    from urllib3.util import Retry

    session = requests.Session()
    for scheme in ("http://", "https://"):
        retry = Retry(retries, backoff_factor=0.3, respect_retry_after_header=False)
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session


def _get(url: str, place: Location, settings: InstallerSettings, stream: bool) -> requests.Response:
    parts = urlsplit(url)
    authorization = _authorizations.get(place.url) or (place.credentials and basic(*place.credentials))

    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = str(authorization)
        return request

    insecure = {parts.netloc, parts.hostname} & {re.sub(r"^\w+://", "", name) for name in settings.insecure_hosts}
    try:
        return _session(settings.retries).get(
            url,
            headers={"Accept": _ACCEPT, "Cache-Control": "max-age=0"},
            timeout=min(settings.timeout, 60),
            # Without one of our own, requests looks in .netrc.
            auth=authorize if authorization and parts.netloc == host_of(place.url) else None,
            cert=settings.client_cert,
            verify=False if insecure else trusted_bundle(settings.cert),
            proxies=_proxies(url, settings),
            stream=stream,
        )
    except (OSError, ValueError) as error:
        found = re.findall(r"(?i)timed out|connection refused|certificate verify failed|failed to resolve", str(error))
        raise SetupFailed("infra", f"cannot reach the index {url}: {found[-1] if found else error}") from None


def _proxies(url: str, settings: InstallerSettings) -> dict[str, str]:
    """Return the configured proxies as requests takes them. It reads those of the environment by itself."""
    from requests.utils import should_bypass_proxies

    if not settings.proxies:
        return {}
    exempt = settings.proxies.get("no") or os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if exempt == "*" or should_bypass_proxies(url, exempt):
        return {"http": "", "https": "", "all": ""}
    return {scheme: proxy for scheme, proxy in settings.proxies.items() if scheme != "no"}


def download(url: str, place: Location, settings: InstallerSettings) -> Iterator[bytes]:
    """Yield the content of a file. A download that is cut short raises SetupFailed."""
    if url.startswith("file:"):
        with Path(unquote(urlsplit(url).path)).open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")
        return
    response = fetch(url, place, settings, stream=True)
    if response is None:
        raise SetupFailed("infra", f"{url} is no longer on its index")
    with response:
        try:
            yield from response.iter_content(1 << 20)
        except OSError as error:
            raise SetupFailed("infra", f"the download of {url} was cut short: {error}") from None

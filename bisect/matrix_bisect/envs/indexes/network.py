"""
Our own requests to an index, with the credentials, certificates and proxies that the installers would use.

`requests` is imported only when it is needed, as most runs leave all their requests to uv.
"""

from __future__ import annotations

import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.secrets import without_credentials

from .credentials import basic_authorization, stored_authorization
from .locations import Location, host_of
from .settings import InstallerSettings
from .trust import trusted_bundle

if TYPE_CHECKING:
    import requests


# JSON comes first, as few HTML pages give upload times.
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_UNAUTHORIZED = 401
_FORBIDDEN = 403
_NOT_FOUND = 404
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)

_FIRST_PAUSE = 0.3  # seconds; each further try waits twice as long
_LONGEST_WAIT = 60.0  # for one request, over all the times that an index says Retry-After
_LONGEST_TIMEOUT = 60.0
_BLOCK_SIZE = 1 << 20
# requests wraps the cause of an error in several layers of text. These are the common causes.
_PLAIN_CAUSE = re.compile(r"timed out|connection refused|certificate verify failed|failed to resolve", re.IGNORECASE)

# By the URL of an index: what a store of credentials gave last. It is empty where no store had any.
_stored_authorizations: dict[str, str] = {}


class Refused(SetupFailed):
    """An index answered with an error."""

    def __init__(self, url: str, response: requests.Response) -> None:
        self.status = response.status_code
        self.had_credentials = "Authorization" in response.request.headers
        reason = f"the index {url} answered {self.status} {response.reason}"
        if "Retry-After" in response.headers:
            reason += f"; it asks to wait (Retry-After: {response.headers['Retry-After']}), so try again later"
        elif self.status in (_UNAUTHORIZED, _FORBIDDEN):
            reason += "; check its credentials"
        super().__init__("infra", reason)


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
    request = _Request(url, place, settings, stream)
    response = request.send_and_authenticate()
    response = request.outlast_passing_faults(response, pause)
    if response.ok:
        return response
    response.close()
    if response.status_code == _NOT_FOUND:
        return None
    raise Refused(url, response)


def download(url: str, place: Location, settings: InstallerSettings) -> Iterator[bytes]:
    """Yield the content of a file. A download that is cut short raises SetupFailed."""
    if url.startswith("file:"):
        with Path(unquote(urlsplit(url).path)).open("rb") as file:
            while block := file.read(_BLOCK_SIZE):
                yield block
        return
    response = fetch(url, place, settings, stream=True)
    if response is None:
        raise SetupFailed("infra", f"{url} is no longer on its index")
    with response:
        try:
            yield from response.iter_content(_BLOCK_SIZE)
        except OSError as error:
            raise SetupFailed("infra", f"the download of {url} was cut short: {error}") from None


@dataclass(frozen=True)
class _Request:
    """A request for one URL, which may have to be sent several times."""

    url: str
    place: Location  # the index that the URL belongs to
    settings: InstallerSettings
    stream: bool

    def send_and_authenticate(self) -> requests.Response:
        """Send the request, and once more if it is turned down and a store has credentials that were not yet tried."""
        if self.place.options.get("authenticate") == "always":
            self._look_for_credentials(again=False)
        tried = _stored_authorizations.get(self.place.url)
        response = self._send()
        if response.status_code not in (_UNAUTHORIZED, _FORBIDDEN, _NOT_FOUND):
            return response

        # A stored token may have been renewed. 403 and 404 mostly mean an absent package, too often to look each time.
        self._look_for_credentials(again=response.status_code == _UNAUTHORIZED)
        stored = _stored_authorizations.get(self.place.url)
        if not stored or stored == tried:
            return response
        response.close()
        return self._send()

    def outlast_passing_faults(
        self, response: requests.Response, pause: Callable[[float], object]
    ) -> requests.Response:
        """Send the request again while the index is busy or briefly down, and return its last answer."""
        retries = 0
        waited = 0.0
        while response.status_code in _PASSING_FAULTS:
            wait = _asked_wait(response)
            if wait is None:  # only the tries that the index did not ask for are counted
                if retries >= self.settings.retries:
                    break
                wait = _FIRST_PAUSE * 2**retries
                retries += 1
            if waited + wait > _LONGEST_WAIT:
                break
            response.close()
            pause(wait)
            waited += wait
            response = self._send()
        return response

    @property
    def _is_on_index_host(self) -> bool:
        """Whether the URL is on the index's own host. No other host may see its credentials."""
        return host_of(self.url) == host_of(self.place.url)

    def _look_for_credentials(self, *, again: bool) -> None:
        """Look for stored credentials, for the following requests to this index."""
        place = self.place
        has_password = place.credentials and place.credentials.password
        if has_password or not self._is_on_index_host or place.options.get("authenticate") == "never":
            return
        if again or place.url not in _stored_authorizations:
            _stored_authorizations[place.url] = stored_authorization(place, self.settings) or ""

    def _send(self) -> requests.Response:
        settings = self.settings
        try:
            return _session(settings.retries).get(
                self.url,
                headers={"Accept": _ACCEPT, "Cache-Control": "max-age=0"},
                timeout=min(settings.timeout, _LONGEST_TIMEOUT),
                auth=self._authorizer(),
                cert=settings.client_cert,
                verify=False if self._is_insecure_host() else trusted_bundle(settings.cert),
                proxies=self._proxies(),
                stream=self.stream,
            )
        except (OSError, ValueError) as error:
            causes = _PLAIN_CAUSE.findall(str(error))
            cause = causes[-1] if causes else error
            raise SetupFailed("infra", f"cannot reach the index {self.url}: {cause}") from None

    def _authorizer(self) -> Callable[[requests.PreparedRequest], requests.PreparedRequest] | None:
        """Return a function that adds the index's credentials to a request. Given None, requests looks in .netrc."""
        authorization = _stored_authorizations.get(self.place.url)
        if not authorization and self.place.credentials:
            authorization = basic_authorization(self.place.credentials)
        if not authorization or not self._is_on_index_host:
            return None

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = authorization
            return request

        return authorize

    def _is_insecure_host(self) -> bool:
        """Return whether the user trusts this host, whatever its certificate."""
        parts = urlsplit(self.url)
        trusted = {re.sub(r"^\w+://", "", host) for host in self.settings.insecure_hosts}
        return parts.netloc in trusted or parts.hostname in trusted

    def _proxies(self) -> dict[str, str]:
        """Return the configured proxies as requests takes them. It reads those of the environment by itself."""
        from requests.utils import should_bypass_proxies

        proxies = self.settings.proxies
        if not proxies:
            return {}
        exempt = proxies.get("no") or os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if exempt == "*" or should_bypass_proxies(self.url, exempt):
            return {"http": "", "https": "", "all": ""}
        return {scheme: proxy for scheme, proxy in proxies.items() if scheme != "no"}


def _asked_wait(response: requests.Response) -> float | None:
    """Return the seconds that Retry-After asks for, and at least one. It may hold a number or a date."""
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    try:
        seconds = Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    except InvalidHeader:
        return None
    return max(1.0, seconds)


@functools.cache
def _session(retries: int) -> requests.Session:
    """Return a session, which keeps its connections open from one package to the next."""
    import requests
    from urllib3.util import Retry

    session = requests.Session()
    for scheme in ("http://", "https://"):
        # This only tries a broken connection again. We honour Retry-After ourselves, within a bound.
        retry = Retry(retries, backoff_factor=_FIRST_PAUSE, respect_retry_after_header=False)
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session

"""Hands our settings to uv, as a configuration file and as variables."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.secrets import without_credentials

from .indexes.locations import Location, credential_prefix
from .indexes.settings import InstallerSettings
from .indexes.uv_settings import INDEX_VARIABLES

# The user's values of these would override what we tell uv, or send it to another project or environment.
_DROPPED_VARIABLES = frozenset(
    {
        *INDEX_VARIABLES,
        "UV_CONFIG_FILE",
        "UV_NO_CONFIG",
        "UV_PYTHON",
        "UV_SYSTEM_PYTHON",
        "UV_NO_SOURCES",
        "UV_INDEX_STRATEGY",
        "UV_BUILD_CONSTRAINT",
        "UV_PROJECT",
        "UV_WORKING_DIR",
        "UV_VENV_SEED",
        "VIRTUAL_ENV",
        "PYTHONPATH",
        "PYTHONHOME",
    }
)
_PLAIN_OUTPUT = {"UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1", "NO_COLOR": "1"}


@dataclass(frozen=True)
class UvIndex:
    """An index as uv knows it. Each has a name, as credentials reach uv through variables and never through a file."""

    name: str
    place: Location
    is_default: bool = False

    def table(self) -> dict[str, Any]:
        """Return its `[[index]]` table."""
        table: dict[str, Any] = {"name": self.name, "url": without_credentials(self.place.url)}
        if self.place.flat:
            table["format"] = "flat"
        table.update(self.place.options)
        if self.is_default:
            table["default"] = True
        return table

    def variables(self) -> dict[str, str]:
        """Return the variables that hold its credentials."""
        credentials = self.place.credentials
        if not credentials:
            return {}
        prefix = credential_prefix(self.name)
        variables = {f"{prefix}_USERNAME": credentials.user}
        if credentials.password:  # given an empty one, uv would not ask the keyring
            variables[f"{prefix}_PASSWORD"] = credentials.password
        return variables


def config_table(
    settings: InstallerSettings, indexes: Sequence[UvIndex], find_links: Sequence[Location]
) -> dict[str, Any]:
    """Return the content of uv.toml."""
    return {
        # The user's own settings may replace these four.
        "cache-dir": str(cache_folder() / "uv"),  # on one file system with the environments, for hard links
        "link-mode": "hardlink",
        "index-strategy": settings.strategy,
        "find-links": [place.url for place in find_links],
        **settings.uv,
        "allow-insecure-host": list(settings.insecure_hosts),
        "index": [index.table() for index in indexes],
    }


def config_variables(
    settings: InstallerSettings, indexes: Sequence[UvIndex], inherited: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables for uv: the inherited ones that do no harm, and the settings that a file cannot hold."""
    variables = {name: value for name, value in inherited.items() if name not in _DROPPED_VARIABLES}
    variables.update(_PLAIN_OUTPUT)
    variables["UV_PYTHON_DOWNLOADS"] = "never"
    variables.update(_network_variables(settings))
    for index in indexes:
        variables.update(index.variables())
    return variables


def _network_variables(settings: InstallerSettings) -> dict[str, str]:
    variables = {"UV_HTTP_TIMEOUT": str(round(settings.timeout)), "UV_HTTP_RETRIES": str(settings.retries)}
    for kind, proxy in settings.proxies.items():
        variables[f"{kind}_proxy"] = proxy
        variables[f"{kind.upper()}_PROXY"] = proxy
    if settings.cert and os.path.isdir(settings.cert):
        variables["SSL_CERT_DIR"] = settings.cert
    elif settings.cert:
        variables["SSL_CERT_FILE"] = settings.cert
    if settings.client_cert:
        variables["SSL_CLIENT_CERT"] = settings.client_cert
    return variables

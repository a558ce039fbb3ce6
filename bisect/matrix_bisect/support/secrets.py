"""
Keeps credentials out of everything that is stored or shown.

In text, a secret becomes `****`. Where a value must be compared or found again, it becomes a stand-in such as
`****(3fa9)`, whose four digits tell two values apart and are too few to give either away.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from .errors import UsageError
from .sensitivity import Sensitivity, is_secret_name, judge, random_words

MASK = "****"
_STAND_IN = re.compile(r"\*{4}\([0-9a-f]{4}\)")
_USERINFO = re.compile(r"(?<=://)([^/\s\"'<>]+)@")  # the user and the password in a URL
_USERINFO_TO_MASK = r"(?<=://)(?!git@)[^/\s\"'<>]+(?=@)"
_QUERY = re.compile(r"(?P<name>[?&][\w-]*(?i:token|key|signature|sig|password|secret|credential)=)([^&\s\"'#]+)")
_TEST_ID = r"(?<![\w./-])[\w./-]+\.\w+::[\w:.]+(?:\[[^\n]{0,500}?\](?![\w\]-]))?"
_SHORTEST = 6  # masking a shorter word wherever it occurs would garble ordinary text
_SHORTEST_DOUBTFUL = 12
_SHORTEST_KEY = 16  # from this length, a user's name or a line of a secret is taken for a secret itself
_LONG_LIST = 100

# Fields that hold test ids, in which nothing is masked.
_TEST_FIELDS = frozenset({"id", "ids", "test", "tests", "caused_by", "select", "order", "others", "unmatched", "seen"})
# Fields that name a package, a commit, a cell or a file. A password that is an ordinary word may well be one too.
_NAME_FIELDS = frozenset(
    {"name", "value", "previous", "moved_with", "candidate", "candidates", "constraint", "installed", "built"}
    | {"cell", "cells", "values", "matrix", "file", "log", "kind", "status", "outcome", "state", "verdict"}
    | {"commit", "good_commit", "bad_commit", "revisions"}
)
# Fields whose keys are names of the user's, and not fields in their turn.
_TABLE_FIELDS = frozenset({"installed", "revisions", "values", "seen"})

# Other threads add to these at any time, so a loop runs over a copy.
_known: set[str] = set()  # masked in every text
_withheld: set[tuple[str, str]] = set()  # variables that the user gave us, whose values we do not publish
_doubtful: set[str] = set()  # those of `_known` that may well be harmless
_readable: set[str] = set()  # texts that people must be able to read


@dataclass(frozen=True)
class Learnt:
    """The secrets of one process, for another that works for it."""

    known: frozenset[str]
    doubtful: frozenset[str]


def learnt() -> Learnt:
    """Return the secrets that this process masks."""
    return Learnt(frozenset(_known.copy()), frozenset(_doubtful.copy()))


def take_over(secrets: Learnt) -> None:
    """Mask what another process masks."""
    _known.update(secrets.known)
    _doubtful.update(secrets.doubtful)


def learn(text: str) -> None:
    """Remember the credentials in any URL of `text`, so that they are masked even out of context."""
    found = [value for _, value in _QUERY.findall(text)]
    for userinfo in _USERINFO.findall(text):
        user, _, password = userinfo.partition(":")
        if password:
            found.append(password)
        elif len(user) >= _SHORTEST_KEY:
            found.append(user)
    _remember([*found, *map(unquote, found)])


def _remember(secrets: Iterable[str]) -> None:
    _known.update([secret for secret in secrets if len(secret) >= _SHORTEST and MASK not in secret])


def _as_in_json(text: str) -> str:
    """Return a text as it stands between the quotes of a JSON string."""
    return json.dumps(text)[1:-1]


def keep_readable(texts: Iterable[str]) -> None:
    """Name texts that people must be able to read. A value in one is not taken for a secret merely by its looks."""
    _readable.update(texts)


def _is_readable(value: str) -> bool:
    return any(value in text for text in _readable.copy())


def learn_variables(variables: Mapping[str, str] = os.environ) -> None:
    """Remember the secrets among these variables, in each form in which a command may print them."""
    for name, value in variables.items():
        learn(value)
        if judge(name, value) is not Sensitivity.SECRET:
            continue
        parts = [value, _as_in_json(value), *random_words(value)]
        lines = [line.strip() for line in value.splitlines()]
        parts += [line for line in lines if len(line) >= _SHORTEST_KEY]
        if not is_secret_name(name):
            parts = [part for part in parts if not _is_readable(part)]
        _remember(parts)


def declare(variables: Mapping[str, str]) -> None:
    """Remember variables that the user told us to set. Their values are published only where they are harmless."""
    learn_variables(variables)
    for name, value in variables.items():
        sensitivity = judge(name, value)
        if MASK in value or sensitivity is Sensitivity.HARMLESS:
            continue
        if sensitivity is Sensitivity.UNKNOWN and _is_readable(value):
            continue
        _withheld.add((name, value))
        could_be_a_password = len(value) >= _SHORTEST_DOUBTFUL and "://" not in value
        if sensitivity is Sensitivity.UNKNOWN and could_be_a_password and value not in _known:
            _doubtful.add(value)
            _known.add(value)


def current_value(name: str) -> str | None:
    """Return today's value of a variable whose stored value is lost, as it is once a token has been renewed."""
    declared = [value for other, value in _withheld.copy() if other == name]
    if len(declared) == 1:
        return os.environ.get(name, declared[0])
    return os.environ.get(name)


def stand_in(value: str) -> str:
    """Return the text that is stored in place of a value."""
    digest = hashlib.sha256(value.encode(errors="backslashreplace")).hexdigest()
    return f"{MASK}({digest[:4]})"


def public_value(name: str, value: str) -> str:
    """Return what may be published of a variable's value."""
    is_private = (name, value) in _withheld or judge(name, value) is Sensitivity.SECRET
    if is_private and MASK not in value:
        return stand_in(value)
    return redact(value)


def public_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return what may be published of these variables."""
    return {name: public_value(name, value) for name, value in variables.items()}


def known() -> list[str]:
    """Return the secrets, longest first."""
    return sorted(_known.copy(), key=lambda secret: (-len(secret), secret))


def _is_ordinary_word(secret: str) -> bool:
    """Return whether a secret could also be part of a file's or a package's name."""
    if secret in _doubtful:
        return True
    is_word_or_number = bool(re.fullmatch(r"[A-Za-z_-]+\d*|\d+", secret))
    return is_word_or_number and len(secret) < _SHORTEST_KEY and not random_words(secret)


@functools.lru_cache(maxsize=64)
def pattern_for(secrets: tuple[str, ...]) -> str:
    """
    Return a regular expression that finds these secrets, and those in URLs.

    Its group `keep` is a test id, which must stay whole. Its group `name` comes before a secret, and stays too.
    """
    choices = [f"(?P<keep>{_TEST_ID})", _USERINFO_TO_MASK]
    for secret in secrets:
        if _is_ordinary_word(secret):  # such as "postgres", which is also part of test_postgres.py
            choices.append(rf"(?<![\w/.-]){re.escape(secret)}(?![\w/-]|\.\w)")
        else:
            choices.append(re.escape(secret))
    return "|".join([*choices, _QUERY.pattern])


@dataclass(frozen=True)
class _Masker:
    """Masks these secrets in texts and in plain data."""

    secrets: tuple[str, ...]
    reversible: bool = False  # whether secrets become stand-ins

    def text(self, text: str) -> str:
        """Return a text with its secrets masked."""
        present = tuple(secret for secret in self.secrets if secret in text)
        if not present and "://" not in text:
            return text
        return re.sub(pattern_for(present), self._replace, text)

    def _replace(self, found: re.Match[str]) -> str:
        if found["keep"]:
            return found["keep"]
        if found["name"]:
            return found["name"] + MASK
        if self.reversible and found[0] in self.secrets:
            return stand_in(found[0])
        return MASK

    @functools.cached_property
    def _for_names(self) -> _Masker:
        """A masker that leaves ordinary words alone."""
        return _Masker(tuple(secret for secret in self.secrets if not _is_ordinary_word(secret)), self.reversible)

    def data(self, data: Any, field: str = "") -> Any:
        """Return plain data with its secrets masked. `field` is the name under which it stands."""
        if isinstance(data, str):
            return self._string(data, field)
        if isinstance(data, dict):
            return self._table(data, field)
        if isinstance(data, list | tuple):
            return self._list(data, field)
        return data

    def _string(self, text: str, field: str) -> str:
        if field in _TEST_FIELDS:
            return text
        if field in _NAME_FIELDS:
            return self._for_names.text(text)
        return self.text(text)

    def _list(self, items: Sequence[Any], field: str) -> Sequence[Any]:
        if len(items) > _LONG_LIST and self._is_clean(items):
            return items
        if field == "env":
            return [self._pair(pair) for pair in items]
        return [self.data(item, field) for item in items]

    def _table(self, table: dict[str, Any], field: str) -> dict[str, Any]:
        if field == "env":
            return {name: self._variable(name, value) for name, value in table.items()}
        if field in _TABLE_FIELDS:
            return {key: self.data(value, field) for key, value in table.items()}
        return {key: self.data(value, key) for key, value in table.items()}

    def _variable(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return self.data(value)
        if not self.reversible:
            return public_value(name, value)
        if (name, value) in _withheld:
            return stand_in(value)
        return self.text(value)

    def _pair(self, pair: str) -> str:
        """Mask an `--env NAME=VALUE`. Only secrets go, since `resume` has nowhere else to find the others."""
        name, _, value = pair.partition("=")
        if MASK not in value and judge(name, value) is Sensitivity.SECRET:
            return f"{name}={stand_in(value)}"
        if value in _doubtful:
            return pair
        return f"{name}={self.text(value)}"

    def _is_clean(self, data: object) -> bool:
        """Take one quick look at a long list, which seldom holds anything to mask."""
        text = json.dumps(data)
        signs = ["://", '"env"', *map(_as_in_json, self.secrets)]
        return not any(sign in text for sign in signs)


def redact(text: str) -> str:
    """Mask the secrets in a text. Test ids stay as they are."""
    return _Masker(tuple(known())).text(text)


def redact_data(data: Any) -> Any:
    """Mask the secrets in plain data, and the variables that are not known to be harmless."""
    return _Masker(tuple(known())).data(data)


def seal(data: Any) -> Any:
    """Mask the secrets in something that may have to run again, so that `unseal` can put them back."""
    return _Masker(tuple(known()), reversible=True).data(data)


def unseal(data: Any) -> Any:
    """Put back the secrets that this process knows. The stand-ins of the others stay."""
    text = json.dumps(data)
    if MASK not in text:
        return data
    withheld = [value for _, value in _withheld.copy()]
    originals = {stand_in(value): _as_in_json(value) for value in (*known(), *withheld)}
    return json.loads(_STAND_IN.sub(lambda found: originals.get(found[0], found[0]), text))


def check_unsealed(commands: object) -> None:
    """Raise UsageError if a command that is to run again still holds a stand-in."""
    if _STAND_IN.search(repr(commands)):
        raise UsageError(
            "the command held a secret, which was not stored; set the variable that held it, and try again"
        )


def without_credentials(url: str) -> str:
    """Return a URL without its user and password. The user `git` is part of an SSH address, and stays."""
    return _USERINFO.sub(lambda found: found[0] if found[1] == "git" else "", url)

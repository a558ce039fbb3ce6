"""Judges by a variable's name and value whether it may be published."""

from __future__ import annotations

import enum
import os
import re

# The user lists here the variables whose values may be published, whatever they look like.
PUBLIC_VARIABLE = "BISECT_PUBLIC_VARIABLES"


class Sensitivity(enum.Enum):
    """How much harm it could do to publish a value."""

    HARMLESS = enum.auto()
    UNKNOWN = enum.auto()  # nothing says that it is a secret, and nothing says that it is not
    SECRET = enum.auto()


_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY|WEBHOOK)(_|\d*$)"
    r"|(^|_)(KEY|PASS|PASSCODE|PAT|PW|AUTH|AUTHORIZATION|BEARER|CREDS|COOKIE|JWT|DSN|SALT)(_?V?\d+|_B64|_BASE64)?$"
    r"|_PWD$"
)
# These endings say something about a secret, such as where it is kept.
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE|LIMIT|COUNT|LEN|LENGTH|SIZE|TTL|TOKEN_ID)$|^GIT_CONFIG_KEY_"
)
# The settings of well-known tools, and names that end in a word such as MODE or VERSION.
_HARMLESS_NAME = re.compile(
    r"(BISECT|CUDA|CUDNN|CUBLAS|CUTE|CUTLASS|NCCL|NVIDIA|HIP|ROCM|ROCR|ZE|SYCL|ONEAPI|OMP|MKL|OPENBLAS|XLA|JAX|TF"
    r"|TRITON|VLLM|NUMBA|NPY|CMAKE|LD|LC|XDG|CONDA|PIP|UV|SETUPTOOLS|SLURM|GITHUB|RUNNER|CI)_.*"
    r"|(PYTHON|PYTEST|TORCH|PYTORCH).*|.*(PATH|FLAGS)|CC|CXX|LANG|LANGUAGE|TZ|TERM|USER|LOGNAME|HOSTNAME|LS_COLORS"
    r"|(.*_)?(MODE|BACKEND|LEVEL|ARCH|ARCHS|D?TYPE|VERSION|DEVICES?|MODEL|PRECISION|PLATFORM|TARGET|PROFILE|MODULE"
    r"|BRANCH|COMMIT|SHA|REF|REVISION|TAG|IMAGE|INDEX|INDEX_URL|PROXY|DIR|HOME|ROOT|FILE|NAME)"
)
_SWITCH = re.compile(r"(?i)\d{0,3}|true|false|yes|no|on|off|none|auto")
_HARMLESS_WORD = re.compile(
    r"""
    [\w.+-]{0,5}                        # too short to be a secret
    | [A-Z]?[a-z]{1,8} | [A-Z]{1,8}     # a short word
    | \d{1,6}                           # a small number
    | v?\d+(\.\d+)+[\w.+]*              # a version
    | (sm|compute|gfx)_?\d+\w?          # a GPU's architecture
    | (b?float|u?int|complex)\d+        # a dtype
    | --?[A-Za-z][A-Za-z-]*\d?          # an option
    """,
    re.VERBOSE,
)
_PATH = re.compile(r"(/|\.\.?/|~/|\{[\w-]+\})")  # how one begins, which may be with a placeholder
_SEPARATORS = re.compile(r"[\s=,;]+")
_COMMIT = re.compile(r"[0-9a-f]{7,12}|[0-9a-f]{40}")


def judge(name: str, value: str) -> Sensitivity:
    """Return how sensitive a variable's value is. The credentials in a URL are masked whatever this says."""
    if _SWITCH.fullmatch(value) or name in _named_public():
        return Sensitivity.HARMLESS
    if is_secret_name(name):
        is_file = value.startswith("/") and os.path.exists(value)
        return Sensitivity.HARMLESS if is_file else Sensitivity.SECRET
    if _HARMLESS_NAME.fullmatch(name.upper()):
        return Sensitivity.HARMLESS
    if random_words(value):
        return Sensitivity.SECRET
    if all(_PATH.match(word) or _HARMLESS_WORD.fullmatch(word) for word in _SEPARATORS.split(value)):
        return Sensitivity.HARMLESS
    return Sensitivity.UNKNOWN


def is_secret_name(name: str) -> bool:
    """Return whether a variable's name says that it holds a secret."""
    return bool(_SECRET_NAME.search(name.upper())) and not _ABOUT_A_SECRET.search(name.upper())


def _named_public() -> list[str]:
    return os.environ.get(PUBLIC_VARIABLE, "").replace(",", " ").split()


def random_words(value: str) -> list[str]:
    """Return the runs of letters and digits in a value that look like a key. Paths and commits do not count."""
    words = [word for word in _SEPARATORS.split(value) if not _is_path_or_commit(word)]
    runs = re.findall(r"[A-Za-z0-9]{10,}", " ".join(words))
    return [run for run in runs if _looks_random(run)]


def _is_path_or_commit(word: str) -> bool:
    # A compiler's option may hold a path, as -I/usr/include does.
    return bool(_PATH.match(re.sub(r"^-[A-Za-z]", "", word)) or _COMMIT.fullmatch(word))


def _looks_random(run: str) -> bool:
    """Return whether letters and digits are too many, or too mixed, to be words and a number."""
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)
    has_digits = any(piece.isdigit() for piece in pieces)
    if len(run) >= 24 or (has_digits and len(pieces) >= 3):
        return True
    if has_digits:
        return len(run) >= 16
    return len(run) / len(pieces) <= 3  # words in CamelCase are longer

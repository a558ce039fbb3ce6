"""What kind of thing each end of a search is."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.config.folders import default_matrix
from matrix_bisect.config.project import Request
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import parse_moment

_PREFIXES = ("commit", "lock", "cell", "date", "version")


@dataclass(frozen=True)
class End:
    kind: str
    text: str


def read_ends(request: Request) -> tuple[str, End | None, End]:
    """What to search, the good end if there is one, and the bad end."""
    options = request.options
    if not request.good and not request.bad:
        raise UsageError("say where it fails with --bad, and where it worked with --good")
    good = _read(request.good, request) if request.good else None
    bad = _read(request.bad or ("latest" if options.package else "HEAD"), request)
    kinds = {end.kind for end in (good, bad) if end} - {"date"}
    if len(kinds) > 1 or (good and "date" in (good.kind, bad.kind) and kinds & {"lock", "cell"}):
        assert good
        raise UsageError(f"--good is a {good.kind} and --bad a {bad.kind}; both ends must be of one kind")
    kind = kinds.pop() if kinds else _kind_of_dates(request, good, bad)
    if options.package and kind != "version":
        raise UsageError(f"with --package the ends are versions or dates, and these are {kind}s")
    if kind == "version" and not options.package:
        raise UsageError("name the package that these versions belong to, with --package")
    if kind in ("lock", "cell") and not good:
        raise UsageError(f"a search between {kind}s needs --good as well")
    return kind, good, bad


def _kind_of_dates(request: Request, good: End | None, bad: End) -> str:
    """Dates choose releases, or what requirements resolve to, or commits. With no commit between, they resolve."""
    if request.options.package:
        return "version"
    if request.options.requirement:
        return "date"
    repository = Repository.around(request.cwd)
    if not good or not project_folder(request.cwd, repository.path if repository else request.cwd):
        return "commit"
    if repository is None:
        return "date"
    old, new = (commit_on(repository, end.text) for end in (good, bad))
    return "date" if old and old == new else "commit"


def commit_on(repository: Repository, moment: str) -> str | None:
    """Return what the current branch pointed to at a moment."""
    return repository.ask("rev-list", "-1", "--first-parent", f"--before={moment}", "HEAD", "--") or None


def _read(text: str, request: Request) -> End:
    prefix, _, rest = text.partition(":")
    if prefix in _PREFIXES and rest:
        return End(prefix, parse_moment(rest) if prefix == "date" else rest)
    if request.options.package:
        return End("version", text)
    repository = Repository.around(request.cwd)
    readings = {
        "commit": bool(repository and repository.find(text)),
        "lock": len(text) < 1000 and _is_file(request.cwd / text),
        "cell": "=" in text and bool(request.options.matrix or default_matrix(request.cwd)),
    }
    kinds = [kind for kind, fits in readings.items() if fits]
    if len(kinds) > 1:
        raise UsageError(
            f"{text!r} could be a {' or a '.join(kinds)}; write {' or '.join(f'{k}:{text}' for k in kinds)}"
        )
    if kinds:
        return End(kinds[0], text)
    if rest and repository and repository.find(prefix):  # REV:uv.lock
        return End("lock", text)
    if "=" in text:
        return End("cell", text)
    return End("lock" if text.endswith((".txt", ".lock", ".toml", ".in", ".log", ".json")) else "commit", text)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False

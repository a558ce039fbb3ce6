"""Jobs as a GitHub Actions matrix or a GitLab child pipeline."""

from __future__ import annotations

import json
from collections.abc import Sequence

from matrix_bisect.commands.ci.export import CiJob
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.serial import to_data

_GITHUB_LIMIT = 256


def github(jobs: Sequence[CiJob]) -> str:
    """One line, as $GITHUB_OUTPUT wants it."""
    if len(jobs) > _GITHUB_LIMIT:
        raise UsageError(
            f"that is {len(jobs)} jobs, and GitHub allows {_GITHUB_LIMIT}; use --pairwise, --only or fewer --shards"
        )
    return (
        json.dumps({"include": [{**to_data(job), "runs-on": list(job.tags or ["ubuntu-latest"])} for job in jobs]})
        + "\n"
    )


def gitlab(jobs: Sequence[CiJob]) -> str:
    """JSON is YAML, and leaves no doubt about quoting. Setup goes in a `default:` that includes this."""
    pipeline: dict[str, object] = {
        job.name[:255]: {
            **({"tags": job.tags} if job.tags else {}),
            "script": [job.command],
            "variables": {"GIT_DEPTH": "0"},
            "allow_failure": True,  # the sweep that merges the bundles gives the verdict
            "artifacts": {"when": "always", "paths": [job.bundle]},
        }
        for job in jobs
    }
    return json.dumps(pipeline or {"nothing to do": {"script": ["true"]}}, indent=2) + "\n"


FORMATS = {"github": github, "gitlab": gitlab}

"""Jobs as a GitHub Actions matrix or a GitLab child pipeline."""

from __future__ import annotations

import json
from collections.abc import Sequence

from matrix_bisect.commands.ci.export import CiJob
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.serial import to_data

_MOST_GITHUB_JOBS = 256
_LONGEST_GITLAB_NAME = 255
_NOTHING_TO_DO = CiJob(name="nothing to do", cell="", shard="", tags=(), command="true", bundle="bundles/none.bundle")


def github(jobs: Sequence[CiJob]) -> str:
    """Return a job matrix on one line, as $GITHUB_OUTPUT wants it."""
    if len(jobs) > _MOST_GITHUB_JOBS:
        raise UsageError(
            f"that is {len(jobs)} jobs, and GitHub allows {_MOST_GITHUB_JOBS}; use --pairwise, --only or fewer --shards"
        )
    entries = []
    for job in jobs or [_NOTHING_TO_DO]:  # GitHub fails a workflow whose matrix is empty
        entry = to_data(job)
        entry["runs-on"] = list(job.tags or ["ubuntu-latest"])
        entries.append(entry)
    return json.dumps({"include": entries}) + "\n"


def gitlab(jobs: Sequence[CiJob]) -> str:
    """
    Return a child pipeline. Set-up goes in the `default:` of a file that includes it.

    It is written as JSON, which is YAML and leaves no doubt about quoting.
    """
    pipeline = {job.name[:_LONGEST_GITLAB_NAME]: _gitlab_job(job) for job in jobs}
    if not pipeline:  # GitLab refuses a pipeline that has no job
        pipeline[_NOTHING_TO_DO.name] = {"script": [_NOTHING_TO_DO.command]}
    return json.dumps(pipeline, indent=2) + "\n"


def _gitlab_job(job: CiJob) -> dict[str, object]:
    entry: dict[str, object] = {}
    if job.tags:
        entry["tags"] = job.tags
    entry["script"] = [job.command]
    entry["timeout"] = f"{job.minutes} minutes"
    entry["variables"] = {"GIT_DEPTH": "0"}
    entry["allow_failure"] = True  # the sweep that merges the bundles decides whether the night failed
    entry["artifacts"] = {"when": "always", "paths": [job.bundle]}
    return entry


FORMATS = {"github": github, "gitlab": gitlab}

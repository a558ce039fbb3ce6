"""The judges that a user can ask for."""

from __future__ import annotations

from matrix_bisect.config.options import Options

from .base import Judge
from .failure import FailureJudge
from .number import MetricJudge
from .output import OutputJudge

# Each returns its judge if the options ask for it. The first one wins.
JUDGES = (MetricJudge.from_options, OutputJudge.from_options)


def choose_judge(options: Options) -> Judge:
    """Return the judge that the options ask for. By default, the failure of the bad end is hunted."""
    for make_judge in JUDGES:
        if judge := make_judge(options):
            return judge
    return FailureJudge.from_options(options)

"""A bundle is the result of one CI job, as a file. The bundles of many jobs are merged into one night."""

from .command import merge
from .files import pipeline_id, write_finding_bundle, write_matrix_bundle
from .nights import MergedNight, close_night, last_night

__all__ = [
    "MergedNight",
    "close_night",
    "last_night",
    "merge",
    "pipeline_id",
    "write_finding_bundle",
    "write_matrix_bundle",
]

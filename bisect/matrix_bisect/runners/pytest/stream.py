"""Names that have moved."""

from matrix_bisect.runners.protocol import HOOKS as HOOKS
from matrix_bisect.runners.results import worst_of_each as worst_of_each

from .runner import PLUGIN as PLUGIN

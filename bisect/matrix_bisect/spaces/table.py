"""The kinds of ends that `bisect run` takes."""

# The prefix of an end, and the class that searches between two of them. It is a `context.BetweenEnds`.
SPACES = {
    "commit": "matrix_bisect.spaces.commits.project:ProjectCommits",
    "version": "matrix_bisect.spaces.releases.package:PackageReleases",
    "lock": "matrix_bisect.spaces.environments.space:Locks",
    "date": "matrix_bisect.spaces.environments.space:Dates",
    "cell": "matrix_bisect.spaces.axes:Cells",
    "value": "matrix_bisect.spaces.values:Values",
    "env": "matrix_bisect.spaces.variables:Variables",
    "image": "matrix_bisect.spaces.images.space:Images",
}

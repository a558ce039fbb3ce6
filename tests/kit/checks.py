"""Pieces of shell scripts that stand for a user's test, and what a search makes of them."""

FAIL = 'fail() { echo "RuntimeError: $1" >&2; exit 1; }\n'
COUNT = 'echo >> "$BISECT_HOME.runs"; run=$(wc -l < "$BISECT_HOME.runs")\n'
CHECK = ("--", "sh", "check.sh")


def blamed(result):
    """Return the status of a search, and the value of each culprit."""
    return result.json["status"], [culprit["value"] for culprit in result.json["culprits"]]

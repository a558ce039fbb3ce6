#!/bin/sh
# A reproducer. `sh run.sh good` exits with 0, and `sh run.sh bad` shows the failure.
# It works in ./work, or in $REPRO_WORK.
# It needs Python and pip. $PYTHON chooses another interpreter.
set -eu
side=${1:-}
case $side in
  good | bad) ;;
  *) echo "usage: sh run.sh good|bad" >&2; exit 2 ;;
esac
cd "$(dirname "$0")"
here=$PWD
mkdir -p "${REPRO_WORK:=work}" && base=$(cd "$REPRO_WORK" && pwd)
work=$base/$side env=$base/$side/env top=$base/$side/top scratch=$base/$side/scratch

rm -rf "$work" && mkdir -p "$top" "$scratch"
trap 'echo "The $side side could not be set up." >&2; exit 125' EXIT

cp -R "$here/files/." "$top"

python=${PYTHON:-python3.11}
"$python" -c '' 2>/dev/null || { echo "There is no $python, so python3 is used." >&2; python=python3; }
"$python" -m venv "$env"
export VIRTUAL_ENV="$env" PATH="$env/bin:$PATH"

export CUTE_DSL_ARCH=sm_100a
export TARGET=sm_100f
export TVM_FFI=on

python -m pip install --quiet -c "$here/$side-all.txt" -r "$side.txt"

cd "$top"
trap - EXIT
ulimit -c 0
export PYTHONFAULTHANDLER=1

python call.py

# Writes an image's variables, its system packages, its libraries and the path of its Python into the folder in $1.

cat /proc/self/environ >"$1/variables" || exit

{
    dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Version}\n' | sed -n 's/^installed //p'
    rpm --query --all --queryformat='%{NAME} %{VERSION}-%{RELEASE}\n'
    sed -n '/^P:/h; /^V:/{H; x; s/^P://; s/\nV:/ /p}' /lib/apk/db/installed
    # Conda's records are named NAME-VERSION-BUILD.json, and lie beside the folder of its Python.
    python=$(command -v python || command -v python3)
    ls "${python%/bin/*}/conda-meta" | sed -n 's/^\(.*\)-\([^-]*-[^-]*\)\.json$/conda:\1 \2/p'
    (. /etc/os-release && echo "$ID $VERSION_ID")
} >"$1/system" 2>/dev/null

(IFS=:; for folder in $LD_LIBRARY_PATH; do ls "$folder"; done) >"$1/libraries" 2>/dev/null

command -v python >"$1/python" || command -v python3 >"$1/python"
exit 0

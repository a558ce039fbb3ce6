# The first process in each container. It runs one command, and says what became of it, through the folder in $1:
#
#   command     We write it. It sets the variables, the working folder, and "$@".
#   lifeline    A named pipe that we hold open. When it closes, which even SIGKILL causes, the container ends.
#   started     Without this file, the runtime has failed and not the command.
#   unstarted   There is no such program.
#   ended       The command's exit status. Without this file, the container was killed.

bisect_folder=$1
# The first of these keeps the second from waiting, if we are gone already.
exec 8<>"$bisect_folder/lifeline" 9<"$bisect_folder/lifeline" 8>&-
# What this shell says of a crash is not the command's output.
exec 7>&2 2>/dev/null

(trap '' HUP INT TERM; read -r _ <&9; kill -9 $$) >/dev/null 7>&- &
bisect_watcher=$!
trap : INT

: >"$bisect_folder/started"
(
    exec 2>&7 7>&- 9<&-
    . "$bisect_folder/command"
    : >"$bisect_folder/command"  # it may hold secrets
    command -v "$1" >/dev/null || : >"$bisect_folder/unstarted"
    exec "$@"
)
bisect_status=$?
echo $bisect_status >"$bisect_folder/ended"
kill -9 $bisect_watcher
exit $bisect_status

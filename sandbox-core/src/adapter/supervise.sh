# Runs the script $2 in a process group of its own, tagged with the id $1, then marks both streams.
# The script gets stderr as descriptor 5, so that no shell's report of a kill ends up there.

# Once the host has gone, background jobs can still write.
relay() {
    cat
    cat >/dev/null
}

exec 4>&2 2>/dev/null
{
    {
        (
            export SANDBOX_COMMAND="$1"
            if command -v setsid >/dev/null; then exec setsid sh -c "$2"; else exec sh -c "$2"; fi
        )
        code=$?
        printf '\036%s%03d' "$1" "$code"
        printf '\036%s%03d' "$1" "$code" >&5
    } 5>&1 >&3 3>&- 4>&- | relay >&4
} 3>&1 | relay

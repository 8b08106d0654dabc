# Reads a count, then that many lines: a folder, variables, `--`, and a command. The rest of stdin is
# the command's. This shell stays, so that the group can be found whatever the command's environment.
IFS= read -r _sandbox_count || exit
while [ "$#" -lt "$_sandbox_count" ]; do
    IFS= read -r _sandbox_value || exit
    case $_sandbox_value in
    *\\*) _sandbox_value=$(printf '%bx' "$_sandbox_value") && _sandbox_value=${_sandbox_value%x} ;;
    esac
    set -- "$@" "$_sandbox_value"
done
(
    exec 2>&5 5>&-
    umask 022
    cd -P "$1" || exit 126
    while shift && [ "$1" != -- ]; do export "$1"; done
    shift
    exec "$@"
)
exit "$?"

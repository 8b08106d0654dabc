# Reads commands from stdin, each between two lines that hold its mark, and ends each one's output
# with a trailer: RS mark < status, a space, the exported variables RS mark >
# Commands get their streams anew each time, so none can redirect or read the driver's own.
exec 8>&1 9>&2 2>/dev/null
__sandbox_return() { return "$1"; }
__sandbox_status=0
while IFS= command read -r __sandbox_mark; do
  __sandbox_text=
  while IFS= command read -r __sandbox_line; do
    case $__sandbox_line in "$__sandbox_mark") break ;; esac
    __sandbox_text="$__sandbox_text$__sandbox_line
"
  done
  # This loop is there to catch a stray `break` or `continue`.
  for __sandbox_line in once; do
    __sandbox_return "$__sandbox_status" && :
    command eval "$__sandbox_text" </dev/null >&8 2>&9 8>&- 9>&-
  done
  __sandbox_status=$?
  __sandbox_text=$(unset __sandbox_text __sandbox_line __sandbox_mark __sandbox_status; export PWD; export -p)
  command printf '\036%s<%s %s\036%s>' "$__sandbox_mark" "$__sandbox_status" "$__sandbox_text" "$__sandbox_mark" >&8
  command printf '\036%s<%s %s\036%s>' "$__sandbox_mark" "$__sandbox_status" "$__sandbox_text" "$__sandbox_mark" >&9
done

# Starts a test command so that each test is reported: sh run.sh PROGRAM COMMAND...
# PROGRAM is go or cargo if the command may run one of those, whose output is then kept.
hooks=${0%/*} program=$1
shift

# The command may have set these anew.
case ${PYTHONPATH-} in
    "$hooks" | "$hooks":*) ;;
    *) export PYTHONPATH="$hooks${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
case ${NODE_OPTIONS-} in
    *"$hooks"*) ;;
    *) export NODE_OPTIONS="${NODE_OPTIONS-} --require \"$hooks/node.cjs\"" ;;
esac

reports=${HARNESS_TEST_REPORTS-}
case $program in
    go) flag=-v ;;
    cargo) flag=--no-fail-fast ;;
    *) exec "$@" ;;
esac

subcommand= has_started=
for word; do
    if [ -z "$has_started" ]; then
        [ "${word##*/}" != "$program" ] || has_started=yes
    elif [ -z "$subcommand" ]; then
        case $word in [-+]*) ;; *) subcommand=$word ;; esac
    fi
done
[ -n "$reports" ] && [ "$subcommand" = test ] || exec "$@"

is_added=
for word; do
    shift
    case $program:$word in
        cargo:-q | cargo:--quiet | cargo:--no-fail-fast) continue ;;
    esac
    set -- "$@" "$word"
    if [ "$word" = test ] && [ -z "$is_added" ]; then
        set -- "$@" "$flag"
        is_added=yes
    fi
done

# A runner that a test starts makes no report of its own.
unset HARNESS_TEST_REPORTS
{ "$@" 2>&1; echo $? >"$hooks/status-$$"; } | tee -a "$reports/$program-$$.txt"
read -r status <"$hooks/status-$$"
exit "${status:-1}"

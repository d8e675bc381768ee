#!/bin/sh
# Stands first on PATH under a program's name, so that a script or a makefile reports its tests too.
bin=${0%/*} name=${0##*/}
set -f
IFS=:
for folder in $PATH; do
    if [ "$folder" != "$bin" ] && [ -f "$folder/$name" ] && [ -x "$folder/$name" ]; then
        exec /bin/sh "${bin%/*}/run.sh" "$name" "$folder/$name" "$@"
    fi
done
echo "$name: command not found" >&2
exit 127

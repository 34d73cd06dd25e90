#!/bin/sh
# One part of a HIP compile, as hipcc-guard sends it to a worker. The guard adds lines that call the functions below,
# with every path and option in single quotes. script.rs knows the statuses from 90 on.
set -eu

# recc can be set up to run a command on the client, where this file is.
[ ! -e not-sent ] || exit 90

# No variable of the worker's may change the code. Its loader's path stays, since what that finds is checked.
if [ "${1:-}" != clean ]; then
    exec env -i "PATH=${PATH:-/usr/bin:/bin}" "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" /bin/sh ./job.sh clean
fi
command -v sha256sum >/dev/null || exit 91

same_file() { # DIGEST PATH
    [ -f "$2" ] && [ "$(sha256sum <"$2")" = "$1  -" ] || exit 92
}

same_library() { # DIGEST PROGRAM NAME
    loaded=$(LD_TRACE_LOADED_OBJECTS=1 "$2" </dev/null) || exit 92
    loaded=${loaded#*"$3 => "}
    same_file "$1" "${loaded%%" (0x"*}"
}

lay_out_files() {
    # A worker may link equal files to one inode, which `#pragma once` would take for one file.
    cp -RL sent files
    cat sent/start sent/*/names sent/end >overlay
    mkdir tmp
    export TMPDIR="$PWD/tmp"
}

same_text() { # DIGEST COMMAND...
    digest=$1
    shift
    "$@" -ivfsoverlay "$PWD/overlay" -o "$PWD/text" && [ "$(sha256sum <text)" = "$digest  -" ] || exit 93
}

run() { # COMMAND...
    "$@" >>stdout 2>>stderr || { cat stderr >&2 && exit 94; }
}

compile() { # OUTPUT COMMAND...
    output=$1
    shift
    run "$@" -ivfsoverlay "$PWD/overlay" -o "$PWD/$output"
}

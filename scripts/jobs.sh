# shellcheck shell=bash
# Runs commands side by side. To be sourced by a script that has `set -e`.
#
#   start_job NAME COMMAND...   runs the command in the background, and holds its output back
#   finish_jobs                 waits for every job, prints the output of each, and fails if any failed
#
# If the script ends before that, its jobs are ended too, and what they had printed is shown.

job_logs=$(mktemp -d)
declare -A job_names=() # by process id

start_job() {
    local name=$1
    shift
    # With job control on, the job gets a process group of its own, and does not inherit an ignored SIGINT.
    set -m
    (
        set +m
        "$@"
    ) </dev/null >"$job_logs/$name" 2>&1 &
    set +m
    job_names[$!]=$name
}

show_job() { # PROCESS_ID OUTCOME
    local name=${job_names[$1]}
    unset "job_names[$1]"
    if [[ -s $job_logs/$name || $2 != "done" ]]; then
        echo "== $name: $2"
        cat "$job_logs/$name"
    fi
}

finish_jobs() {
    local job status=0
    for job in "${!job_names[@]}"; do
        if wait "$job"; then
            show_job "$job" "done"
        else
            status=$?
            show_job "$job" "FAILED with status $status"
        fi
    done
    return "$status"
}

abandon_jobs() {
    local job
    for job in "${!job_names[@]}"; do
        kill -- "-$job" 2>/dev/null || true
        show_job "$job" "not waited for"
    done
    rm -rf "$job_logs"
}
trap abandon_jobs EXIT

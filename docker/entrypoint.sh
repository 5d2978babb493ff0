#!/bin/sh
# Choose the compiled kernels that this processor can run. Others compile theirs at each start.
set -eu

has() {
    for flag in "$@"; do
        grep -qw "$flag" /proc/cpuinfo || return 1
    done
}

if [ -z "${NUMBA_CPU_NAME:-}" ] && has avx2 bmi2 fma f16c movbe; then
    export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=
    if has avx512f avx512bw avx512cd avx512dq avx512vl; then
        NUMBA_CPU_NAME=x86-64-v4
    fi
fi

if [ "${1:-}" = dask ]; then
    exec "$@"
fi
exec pathseg "$@"

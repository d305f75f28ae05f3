#!/bin/sh
# Runs kvserved with its own libraries and the host's cuBLAS, which nothing else here should see.
here=$(dirname "$(readlink -f "$0")")
cublas=$("${PYTHON:-python3}" -B "$here/source/bench/bundle/toolkit.py")
LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}${cublas:+:$cublas} \
    exec "$here/bin/kvserved" "$@"

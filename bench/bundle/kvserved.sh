#!/bin/sh
# Runs kvserved with its own libraries and the toolkit's, which nothing else here should see.
here=$(dirname "$(readlink -f "$0")")
path=$here/lib
if nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc); then
    toolkit=$(dirname "$(dirname "$(readlink -f "$nvcc")")")
    [ "$toolkit" = /usr ] || path=$path:$toolkit/lib64:$toolkit/lib
fi
LD_LIBRARY_PATH=$path${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$here/bin/kvserved" "$@"

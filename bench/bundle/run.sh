#!/bin/sh
# Checks and times kvserved on this host. See --help. $PYTHON has PyTorch and transformers.
here=$(dirname "$(readlink -f "$0")")
PYTHONPATH=$here/source${PYTHONPATH:+:$PYTHONPATH} exec "${PYTHON:-python3}" -B \
    -c 'import sys; del sys.path[0]; from bench.bundle.main import main; main()' "$@"

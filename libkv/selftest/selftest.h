/* Compares a back end with `ref`, so that a wrong kernel is an error and never gibberish. */
#pragma once

#include "common/base/buf.h"
#include "kernels/backend.h"

/*
 * `config` must have been probed; its `weights` and its sizes are ignored. With `quick`, a few
 * cases run, in a fraction of a second, and the only quantised KV type tested is the one in
 * `config`. If `table` is not NULL, it gains a row for each case. An error names the first case
 * that failed.
 */
int selftest_run(const struct backend_class *class, const struct backend_config *config, bool quick,
                 struct buf *table, struct error *error);

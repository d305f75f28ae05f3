/* Compares a back end with `ref`, so that a wrong kernel is an error and never gibberish. */
#pragma once

#include "common/base/buf.h"
#include "kernels/backend.h"

/*
 * `config` must have been probed. Its weights' format and sizes are ignored. `quick` takes a
 * fraction of a second, and of the smaller KV types tries only the one in `config`. If `table` is
 * not NULL, it gains a row for each case. A failure names the first bad case.
 */
int selftest_run(const struct backend_class *class, const struct backend_config *config, bool quick,
                 struct buf *table, struct error *error);

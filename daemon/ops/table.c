/*
 * To add an operation, write ops/NAME.c, which defines `const struct operation NAME_op`, and add a
 * row here. hello lists the operations in this order.
 */
#include "daemon/ops/table.h"

// clang-format off
#define OPERATIONS(X) \
    X(hello) \
    X(generate) \
    X(generate_session) \
    X(generate_cache_key) \
    X(score) \
    X(tokenize) \
    X(detokenize) \
    X(template) \
    X(cancel) \
    X(pause) \
    X(resume) \
    X(status) \
    X(metrics) \
    X(stop) \
    X(plan) \
    X(session_list) \
    X(session_show) \
    X(session_fork) \
    X(session_rewind) \
    X(session_rm) \
    X(session_pin) \
    X(session_unpin) \
    X(session_export) \
    X(session_import) \
    X(cache_pin) \
    X(cache_unpin) \
    X(cache_list) \
    X(cache_clear)
// clang-format on

#define DECLARE(name) extern const struct operation name##_op;
#define ADDRESS(name) &name##_op,

OPERATIONS(DECLARE)

const struct operation *const operations[] = {OPERATIONS(ADDRESS) NULL};

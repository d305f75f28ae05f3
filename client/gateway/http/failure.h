/* API-neutral request errors. Each API has a failure_writer for its own JSON format. */
#pragma once

#include "common/base/error.h"
#include "common/base/json_writer.h"

enum fault {
    FAULT_INVALID,
    FAULT_UNSUPPORTED, /* valid in the API, not implemented, and unsafe to ignore */
    FAULT_TOO_LONG,    /* for the model's context */
    FAULT_NO_KEY,
    FAULT_DENIED,
    FAULT_NO_ROUTE,
    FAULT_NO_MODEL,
    FAULT_METHOD,
    FAULT_TIMEOUT,
    FAULT_TOO_LARGE,
    FAULT_ENCODING,
    FAULT_BUSY,
    FAULT_QUOTA,
    FAULT_INTERNAL,
    FAULT_UNAVAILABLE,
    N_FAULTS
};

struct failure {
    enum fault fault;
    const char *field; /* the body's field at fault, as a string literal, or NULL */
    struct error error;
};

typedef void failure_writer(struct json_writer *out, const struct failure *failure);

/* Fills the failure, and evaluates to -1. */
#define failure_set(out, its_fault, ...)             \
    ({                                               \
        struct failure *failure_ = (out);            \
        failure_->fault = (its_fault);               \
        failure_->field = NULL;                      \
        error_format(&failure_->error, __VA_ARGS__); \
        -1;                                          \
    })

static inline int failure_status(const struct failure *failure)
{
    static const int statuses[N_FAULTS] = {
        [FAULT_INVALID] = 400,   [FAULT_UNSUPPORTED] = 400, [FAULT_TOO_LONG] = 400,
        [FAULT_NO_KEY] = 401,    [FAULT_DENIED] = 403,      [FAULT_NO_ROUTE] = 404,
        [FAULT_NO_MODEL] = 404,  [FAULT_METHOD] = 405,      [FAULT_TIMEOUT] = 408,
        [FAULT_TOO_LARGE] = 413, [FAULT_ENCODING] = 415,    [FAULT_BUSY] = 429,
        [FAULT_QUOTA] = 429,     [FAULT_INTERNAL] = 500,    [FAULT_UNAVAILABLE] = 503,
    };
    return statuses[failure->fault];
}

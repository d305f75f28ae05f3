/* The protocol's operations. */
#pragma once

#include "daemon/request/operation.h"

/* Ends with NULL. */
extern const struct operation *const operations[];

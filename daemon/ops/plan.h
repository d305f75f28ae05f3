/* The `plan` operation: the memory that a model would take here, from its configuration alone. */
#pragma once

#include "daemon/request/request.h"

extern const struct request_class plan_class;

/* The `status` operation. It is answered however full the queue is. */
#pragma once

#include "daemon/request.h"

extern const struct request_class status_class;

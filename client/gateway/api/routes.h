/* The table of routes: which API serves each path, and whether the path needs the key. */
#pragma once

#include "client/gateway/core/gateway.h"

/* Checks the key and the method, and calls the route's handler. `context` is the gateway. */
void routes_dispatch(struct exchange *exchange, void *context);

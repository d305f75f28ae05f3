/* GET /health and GET /metrics. Nothing is cached: each request queries the daemon. */
#pragma once

#include "client/gateway/core/gateway.h"

route_handler monitor_health, monitor_metrics;

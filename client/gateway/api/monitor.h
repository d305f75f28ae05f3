/* GET /health and GET /metrics. Each request asks the daemon afresh. */
#pragma once

#include "client/gateway/core/gateway.h"

route_handler monitor_health, monitor_metrics;

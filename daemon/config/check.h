/* --check-config, once the settings have been read. */
#pragma once

#include "daemon/config/options.h"

/* Reads all of each model but its weights, and logs every failure. It uses no card and no state. */
bool config_check(const struct options *options);

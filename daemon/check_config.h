/* `kvserved --check-config`: the checks beyond parsing the settings. */
#pragma once

#include "daemon/config/options.h"

/* Opens each model without reading its weights, and logs every failure. It touches neither the GPU
 * nor the state folder. */
bool check_config(const struct options *options);

/* Reads kvserved.conf(5). */
#pragma once

#include "daemon/config/settings.h"

/*
 * Reads options->config into `options`. A setting that a flag has already `given` is still
 * checked, but its value goes into `overruled`. An error starts with FILE:LINE.
 */
int config_read(struct options *options, const bool given[N_SETTINGS], struct options *overruled,
                struct error *error);

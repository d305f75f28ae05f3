/* Putting into words what the daemon reports. */
#pragma once

#include "client/kvctl/settings.h"

/* Says on stderr what the flags ask about a reply, and how it was cut. Returns an exit status. */
int report_reply(const struct cli *cli, const kvc_value *result);

/* Tokens a second after the first, or 0 if the reply was too short to tell. */
double report_speed(const kvc_value *result);

/* Adds a line for each tier under the pool. */
void report_add_tiers(struct buf *out, const kvc_value *tiers);

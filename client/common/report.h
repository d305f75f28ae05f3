/* Formats the daemon's results and status for people. */
#pragma once

#include "client/common/settings.h"
#include "client/common/table.h"

/* Prints the requested statistics and any truncation on stderr. Returns an exit status. */
int report_reply(const struct cli *cli, const kvc_value *result);

/*
 * Explains a `finish` of "length" in `out`. `max_tokens` is the request's, or 0. Returns true if it
 * is a failure: the context ran out, and the user had set no limit.
 */
bool report_length_limit(const kvc_value *result, int64_t max_tokens, struct error *out);

/* Decode speed in tokens a second, or 0 if the reply was too short to tell. */
double report_speed(const kvc_value *result);

/* Appends a line each for the RAM and disk tiers. */
void report_add_tiers(struct buf *out, const kvc_value *tiers);

/* Appends a line with the counts of running and waiting requests. */
void report_add_load(struct buf *out, const kvc_value *status);

/*
 * A tenant's row starts with report_add_tenant_load's cells (name, running, waiting), and ends with
 * report_add_tenant_usage's, which go under these headings.
 */
#define TENANT_HEADINGS ">POOL", ">PINNED", ">RAM", ">DISK", ">CONNS", ">WEIGHT"
void report_add_tenant_load(struct table *table, const kvc_value *tenant);
void report_add_tenant_usage(struct table *table, const kvc_value *tenant);

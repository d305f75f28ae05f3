/* Putting into words what the daemon reports. */
#pragma once

#include "client/common/settings.h"
#include "client/common/table.h"

/* Says on stderr what the flags ask about a reply, and how it was cut. Returns an exit status. */
int report_reply(const struct cli *cli, const kvc_value *result);

/*
 * Words the end of a reply whose `finish` is "length". `max_tokens` is the request's, or 0. Returns
 * whether that is a failure: the context ended a reply that the user had set no limit to.
 */
bool report_cut(const kvc_value *result, int64_t max_tokens, struct error *out);

/* Tokens a second after the first, or 0 if the reply was too short to tell. */
double report_speed(const kvc_value *result);

/* Adds a line for each tier under the pool. */
void report_add_tiers(struct buf *out, const kvc_value *tiers);

/* Adds a line about the requests of a status. */
void report_add_load(struct buf *out, const kvc_value *status);

/* A tenant's row starts with its name, running and waiting, and ends under these headings. */
#define TENANT_HEADINGS ">POOL", ">PINNED", ">RAM", ">DISK", ">CONNS", ">WEIGHT"
void report_add_tenant_load(struct table *table, const kvc_value *tenant);
void report_add_tenant_holdings(struct table *table, const kvc_value *tenant);

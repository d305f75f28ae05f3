/* What is measured: the machine, the daemon and the model, and which cells they have room for. */
#pragma once

#include "client/common/connect.h"
#include "client/kvctl/bench/workload.h"
#include "common/base/json.h"

struct subject {
    kvc_client *client;
    char *ref;  /* for requests; NULL for the default model */
    char *name; /* in the status */
    int n_ids;
    kvc_event *status; /* from before the first cell */
};

/* Connects, and has the model loaded and run once. Returns an exit status. */
int subject_open(const struct cli *cli, const char *model, int64_t timeout_ms, struct subject *out);
void subject_close(struct subject *subject);

/* The model's entry in a status, or NULL. */
const kvc_value *subject_model(const struct subject *subject, const kvc_event *status);

/* What the card holds beside KV pages, or -1 without a card. */
int64_t subject_card_bytes(const struct subject *subject);

/* Adds `machine`, `daemon` and `model`. */
void subject_describe(const struct subject *subject, struct json_object *results);

/* Why the cell must be skipped, or NULL. The caller frees. */
char *subject_objection(const struct subject *subject, const struct work *work);

/* The system under test: the machine, the daemon and the model. */
#pragma once

#include "client/common/connect.h"
#include "client/kvctl/bench/workload.h"
#include "common/base/json.h"

struct target {
    kvc_client *client;
    char *ref;  /* for requests; NULL for the default model */
    char *name; /* the model's name in `status` */
    /* Prompts draw their token ids from [0, n_ids). */
    int n_ids;
    kvc_event *status; /* from before the first cell */
    /* With sliding windows or recurrent layers, KV is not in proportion to a sequence's length. */
    bool has_snapshots;
    int64_t token_bytes; /* of the layers with full attention */
};

/* Connects, and warms the model up with one request. Returns an exit status. */
int target_open(const struct cli *cli, const char *model, int64_t timeout_ms, struct target *out);
void target_close(struct target *target);

/* The model's entry in a status, or NULL. */
const kvc_value *target_model(const struct target *target, const kvc_event *status);

/* GPU memory used by weights and scratch buffers, or -1 without a GPU. */
int64_t target_gpu_bytes(const struct target *target);

/* Adds `machine`, `daemon` and `model`. */
void target_describe(const struct target *target, struct json_object *results);

/* Why the cell cannot run on this target, or NULL if it can. The caller frees. */
char *target_skip_reason(const struct target *target, const struct work *work);

/* kvserved's settings. Strings point into argv. */
#pragma once

#include "engine/engine.h"

struct options {
    const char *models[ENGINE_RUNNERS_MAX];
    int n_models;
    const char *socket, *state_dir, *chat_template, *kv_memory; /* or NULL */
    const char *kv_ram, *kv_disk, *kv_pin;                      /* the first, or NULL */
    const char *backend, *isa, *weights, *kv_type, *eviction;
    int n_threads, device, max_queue, ready_fd;
    int context, max_seqs, step_tokens; /* or 0 */
    bool self_test, profile;
    int64_t first_token_target_ms;
    int64_t idle_exit_ms; /* 0: never */
};

/* Returns 1 if it has printed the help or the version, and there is no more to do. */
int options_parse(int argc, char **argv, struct options *out, struct error *error);

/* kvserved's settings, from its flags and from kvserved.conf(5). */
#pragma once

#include <sys/types.h>

#include "common/base/buf.h"
#include "libkv/engine/engine.h"

struct ids {
    id_t *ids;
    size_t n, capacity;
};

struct accounts {
    struct ids users, groups;
};

enum { OPTION_UNSET = -1 };

/* A tenant's limits, as the global settings or one section state them. policy_quota merges them. */
struct limits {
    int weight, n_connections, n_requests, n_sessions; /* or OPTION_UNSET */
    const char *pinned, *disk;                         /* a size, LIMIT_NONE or NULL */
};

#define LIMIT_NONE "unlimited"
#define LIMITS_UNSET                                                       \
    {                                                                      \
        OPTION_UNSET, OPTION_UNSET, OPTION_UNSET, OPTION_UNSET, NULL, NULL \
    }

/* A [user] or [group] section. */
struct section {
    bool is_group;
    id_t id;
    int line;
    struct limits limits;
};

struct options {
    const char *config; /* the file that was read, or NULL */
    const char *models[ENGINE_RUNNERS_MAX];
    int n_models, model_lines[ENGINE_RUNNERS_MAX]; /* in the file; 0 for a flag */
    const char *socket, *state_dir, *chat_template, *kv_memory, *model_memory; /* or NULL */
    const char *kv_ram, *kv_disk, *kv_pin; /* kv_ram may be NULL */
    const char *backend, *isa, *weights, *kv_type, *eviction, *speculate;
    int n_threads, device, max_queue, ready_fd;
    int context, max_seqs, step_tokens; /* 0: the default */
    bool shared, check_config, check_backend, self_test, profile, expire;
    int64_t first_token_target_ms, drain_timeout_ms;
    int64_t idle_exit_ms, model_idle_ms, kv_ttl_ms; /* 0: never */

    struct accounts allowed, admins;
    struct limits limits;
    struct section *sections; /* in the file's order */
    size_t n_sections, sections_capacity;

    char **strings; /* owns the strings that the members above point to */
    size_t n_strings, strings_capacity;
};

/*
 * Reads the flags and the file, and looks up every user and group that they name. Any thread may
 * call it. -EINVAL is a mistake in the flags, and any other failure is the file's. It returns 1,
 * and sets nothing, if it has printed the help or the version.
 */
int options_load(int argc, char **argv, struct options **out, struct error *error);
void options_free(struct options *options);
DEFINE_CLEANUP(struct options *, options_free)

/* --state-dir, or else the user's XDG state folder. The caller frees the path. */
char *options_state_dir(const struct options *options);

/* Appends a comma-separated list of the changed settings that need a restart. */
void options_list_restart_changes(const struct options *old, const struct options *now,
                                  struct buf *names);

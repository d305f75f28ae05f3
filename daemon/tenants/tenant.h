/*
 * A tenant: a uid, with all that is its alone. One is never forgotten while the daemon runs.
 *
 * A private daemon has one, its owner, which root counts as too.
 */
#pragma once

#include "daemon/config/policy.h"
#include "daemon/ops/metrics.h"
#include "daemon/tenants/store_workers.h"
#include "libkv/session/memory_keys.h"

enum { TENANT_BYTES_MAX = 256 << 20 };

struct tenant {
    struct list link;
    uid_t uid;
    char *name;    /* the uid in digits, until someone has looked it up */
    bool is_named; /* or known to have no name */
    struct quota quota;
    struct account account;
    struct store *store; /* only in the tasks of store_queue */
    struct store_queue store_queue;
    atomic_bool store_was_replaced; /* and the engine has yet to be told */

    int n_connections, n_requests;
    atomic_size_t
        held_bytes;         /* of frames, transcripts, JSON trees and prompts; see request_charge */
    int n_loading;          /* requests between their `load` and the end of their `prepare` */
    struct list load_queue; /* of the requests that wait to be among those */
    struct list tickets;
    bool may_have_published; /* a prefix, so a model's users must wait for its pins to be read */
    struct memory_keys memory_keys;
    int64_t oldest_key_ms; /* Nothing of its cache keys was last used before this. */
    struct metrics metrics;
};

struct server;

/* Makes the owner, and those who have stores. */
void tenants_start(struct server *server);
void tenants_free(struct server *server);

/* Finds or makes the peer's, and gives it the quota that the settings have for that peer. */
struct tenant *tenant_for(struct server *server, const struct peer *peer);

/* Whether it may hold so many more bytes of frames. If not, it is `busy`. */
int tenant_check_bytes(const struct tenant *tenant, size_t size, struct error *error);

int peer_of_socket(int fd, struct peer *out);

/* It may wait on a network. NULL if there is none; the caller frees. */
char *peer_look_up_name(uid_t uid);

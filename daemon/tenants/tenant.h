/*
 * A tenant is a uid, with its quota, store and counters. Tenants live until the daemon exits.
 * A private daemon has a single tenant, its owner, and root is served as that tenant too.
 *
 * Members are for the event loop, unless they are atomic or say otherwise.
 */
#pragma once

#include "daemon/config/policy.h"
#include "daemon/tenants/metrics.h"
#include "daemon/tenants/store_workers.h"
#include "libkv/session/memory_keys.h"

/* The most memory that one tenant's requests may hold. */
enum { TENANT_BYTES_MAX = 256 << 20 };

struct tenant {
    struct list link;
    uid_t uid;
    char *name;    /* the uid in digits, until a hello has looked the name up */
    bool is_named; /* The lookup has been done, whether or not it found a name. */
    struct quota quota;
    struct account account; /* the tenant as the engine knows it */
    struct metrics metrics;

    struct store *store; /* only for the tasks of `store_queue` */
    struct store_queue store_queue;
    atomic_bool store_was_replaced; /* on disk, and the engine has not been told yet */

    int n_connections, n_requests;
    atomic_size_t
        held_bytes;         /* frames, transcripts, JSON trees and prompts; see request/charge.h */
    int n_loading;          /* requests that hold a load slot; see request/prepare.c */
    struct list load_queue; /* requests that wait for a load slot */
    struct list locks;      /* on its sessions and pins; see sessions/lock.h */

    bool may_have_published;        /* Its store may hold a pin that is a published prefix. */
    struct memory_keys memory_keys; /* cache keys whose retention is in_memory */
    int64_t oldest_key_ms;          /* a lower bound on the last use of each of its cache keys */
};

/* Creates the owner's tenant, and one for each store in the state folder. */
void tenants_start(struct daemon *daemon);
void tenants_free(struct daemon *daemon);

/* Finds or creates the peer's tenant, and sets its quota from the current settings. */
struct tenant *tenant_for(struct daemon *daemon, const struct peer *peer);

/* -EBUSY if `size` more bytes would take the tenant over TENANT_BYTES_MAX. For any thread. */
int tenant_check_bytes(const struct tenant *tenant, size_t size, struct error *error);

/* Reads the credentials of a Unix socket's peer. The caller frees out->groups. */
int peer_of_socket(int fd, struct peer *out);

/* May wait on a network. Returns NULL if the uid has no UTF-8 name. The caller frees the name. */
char *peer_look_up_name(uid_t uid);

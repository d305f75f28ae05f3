/*
 * What pinned sessions and pinned prefixes share. A pin is made by a prefill job that pins its
 * pages, and is stored only once the engine has accepted it.
 */
#pragma once

#include "daemon/request/generation.h"
#include "libkv/session/pins.h"

/* Whether the prepared prompt could fit the pin budgets at all, and so is worth computing. If not,
 * this records the refusal as the job's result. */
bool pin_may_fit(struct request *request);

/* After the job: whether the engine now has the pin. */
bool pin_was_taken(const struct request *request);

/* Ends a request whose pin was refused, or whose job was cancelled. */
void pin_give_up(struct request *request);

/* The sentence that says which budget refused the job's pin. */
struct error pin_refusal(const struct request *request);

/* Takes back a pin that the engine has but the store does not. Does nothing for the owner 0. */
void pin_revoke(const struct request *request, int64_t owner);

/* An operation's `log_failure`. */
void pin_log_failure(const struct request *request, const char *message);

const char *pin_model_name(const struct daemon *daemon, const struct stored_pin *pin);

/* Writes the members that describe a pin. `bytes` is what it has in the pool. */
void pin_write(struct writer *writer, const struct daemon *daemon, const struct stored_pin *pin,
               size_t bytes);

struct pin_list {
    struct stored_pin *items;
    size_t n;
};

/* On WORKER_STORE. Lists pinned sessions too. */
int pin_list_read(struct pin_list *pins, struct store *store, struct error *error);
void pin_list_free(struct pin_list *pins);

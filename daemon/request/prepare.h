/*
 * From a request's keys to its model and its prompt. The steps are: wait for the model; optionally
 * `load` from the store; run the operation's `prepare` on a worker; call its `proceed`.
 */
#pragma once

#include "daemon/models/models.h"
#include "daemon/request/request.h"
#include "libkv/chat/input.h"

param_type param_model;

// clang-format off
#define MODEL_KEY {"model", PARAM_CUSTOM(param_model)}
// clang-format on

/* request->prep, which exists if the operation has a `need`. */
struct preparation {
    /* An operation may change these before request_find_model. */
    char *model_name; /* from the key `model`; NULL for the default model */
    /* Taken once, in place of failing, if there is no such model. request->work.error says why. */
    request_step *on_missing_model;
    request_work *load; /* reads from the store what `prepare` needs */
    size_t text_size;   /* of the input to `prepare`, which decides the worker that runs it */

    struct encoded prompt; /* what `prepare` makes, and generation_submit consumes */

    struct request *request;
    struct model_wait wait;
    struct list in_load_queue;
    bool has_load_slot;
    bool has_reloaded; /* The model had changed on disk, and has been looked up again. */
};

void preparation_attach(struct request *request);

/* The tokenizer and chat template of the request's model, once that has been found. */
static inline const struct chat_model *request_chat_model(const struct request *request)
{
    return &request->served->model->chat;
}

/* Each of these must be the last thing that a step does. */

/* Sets request->served, and goes on to the operation's `prepare` and `proceed`. */
void request_find_model(struct request *request);

/* Waits until the models of --model have been loaded. */
void request_await_startup(struct request *request, request_step *next);

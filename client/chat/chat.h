/* The state of `kvctl chat`. The daemon holds the transcript; only unsent input is kept here. */
#pragma once

#include "client/common/json.h"
#include "client/common/settings.h"

struct chat {
    struct cli cli;
    struct json_object *settings; /* request keys for every turn */
    kvc_client *client;
    int interrupts; /* a signalfd for Ctrl-C, or -1 where that ends the program */
    char *session;
    bool is_stored; /* whether the session exists in the daemon yet */
    bool is_over;

    /* Input for the next turn, kept until a turn succeeds. */
    char *system;
    struct buf files;
    struct buf unanswered; /* a message whose turn failed or was stopped */
};

/* These return exit statuses. */

/* Resumes the session or names a new one, and tells the user. */
int chat_open(struct chat *chat);
void chat_free(struct chat *chat);

/* Connects, unless the current connection is still alive. */
int chat_connect(struct chat *chat);

/* Takes a turn with the user's text. */
int chat_send(struct chat *chat, const struct buf *text);

/* Sends the unanswered message again, or else replaces the last reply. */
int chat_retry(struct chat *chat);

/* Adds the session's messages, if it has any, to a JSON array. */
int chat_get_messages(struct chat *chat, struct json_object *messages);

/* Switches to the session that `summary` describes. */
void chat_switch(struct chat *chat, const kvc_value *summary);

/* A name that no session is likely to have. The caller frees it. */
char *chat_make_name(void);

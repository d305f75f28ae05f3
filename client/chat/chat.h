/* A conversation in progress. All of it is in the daemon, but for what waits for the next turn. */
#pragma once

#include "client/common/json.h"
#include "client/common/settings.h"

struct chat {
    struct cli cli;
    struct json_object *settings; /* the keys of every turn */
    kvc_client *client;
    int interrupts; /* a signalfd for Ctrl-C, or -1 where that ends the program */
    char *session;
    bool is_stored; /* whether the daemon has it yet */
    bool is_over;

    /* For the next turn. They are kept until one succeeds. */
    char *system;
    struct buf files;
    struct buf unanswered; /* a message whose turn failed or was stopped */
};

/* These return exit statuses. */

/* Finds or names the session, and tells the user. */
int chat_open(struct chat *chat);
void chat_free(struct chat *chat);

/* Connects, unless the daemon is still there. */
int chat_connect(struct chat *chat);

/* Takes a turn with the user's text. */
int chat_say(struct chat *chat, const struct buf *text);

/* Sends the unanswered message again, or else replaces the last reply. */
int chat_retry(struct chat *chat);

/* Adds the session's messages, if it has any, to a JSON array. */
int chat_get_messages(struct chat *chat, struct json_object *messages);

/* Carries on in the session that a summary describes. */
void chat_switch(struct chat *chat, const kvc_value *summary);

/* A name that no session is likely to have. The caller frees it. */
char *chat_make_name(void);

#include "client/chat/history.h"

#include <string.h>

#include "client/chat/slash.h"
#include "common/base/alloc.h"

/* Limits on how much of other sessions is read, to keep start-up fast. */
enum { SESSIONS_MAX = 20, MESSAGES_MAX = 2000, TOKENS_MAX = 500000 };

struct recent {
    const char *own_name;
    char *names[SESSIONS_MAX]; /* most recently used first */
    size_t n_names;
    int64_t n_messages, n_tokens;
};

static int choose_session(const kvc_value *summary, void *context)
{
    struct recent *recent = context;
    int64_t n_messages = recent->n_messages + int_of(summary, "n_messages");
    int64_t n_tokens = recent->n_tokens + int_of(summary, "tokens");
    if (n_messages <= MESSAGES_MAX && n_tokens <= TOKENS_MAX &&
        strcmp(string_of(summary, "name"), recent->own_name) != 0) {
        recent->names[recent->n_names++] = xstrdup(string_of(summary, "name"));
        recent->n_messages = n_messages;
        recent->n_tokens = n_tokens;
    }
    return recent->n_names == SESSIONS_MAX;
}

/* Stores the message as it would be typed: text that looks like a command gets a second slash. */
static int remember_message(const kvc_value *message, void *editor)
{
    const char *text = string_of(message, "content");
    if (*text && strcmp(string_of(message, "role"), "user") == 0) {
        CLEANUP(freep) char *entry = xasprintf("%s%s", slash_is_command(text) ? "/" : "", text);
        editor_add_history(editor, entry);
    }
    return 0;
}

/* A session that cannot be read only makes the history shorter. */
void history_load(const struct chat *chat, struct editor *editor)
{
    struct recent recent = {.own_name = chat->session};
    kvc_session_list(chat->client, choose_session, &recent, NULL);
    while (recent.n_names > 0) {
        CLEANUP(freep) char *name = recent.names[--recent.n_names];
        kvc_session_show(chat->client, name, remember_message, editor, NULL);
    }
    if (chat->is_stored)
        kvc_session_show(chat->client, chat->session, remember_message, editor, NULL);
}

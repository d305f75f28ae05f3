#include "client/chat/chat.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "client/common/migration.h"
#include "client/common/prompt.h"
#include "client/common/report.h"
#include "client/common/stream.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"

void chat_free(struct chat *chat)
{
    cli_free(&chat->cli);
    json_object_put(chat->settings);
    kvc_free(chat->client);
    closep(&chat->interrupts);
    free(chat->session);
    free(chat->system);
    buf_free(&chat->files);
    buf_free(&chat->unanswered);
}

char *chat_make_name(void)
{
    char day[16] = "";
    struct tm parts;
    if (localtime_r(&(time_t){time(NULL)}, &parts))
        strftime(day, sizeof day, "%m%d", &parts);
    return xasprintf("chat-%s-%06" PRIx64, day, random_at(getpid(), clock_ns()) >> 40);
}

void chat_switch(struct chat *chat, const kvc_value *summary)
{
    free(chat->session);
    chat->session = xstrdup(string_of(summary, "name"));
    chat->is_stored = true;
    int64_t n_turns = int_of(summary, "turns");
    output_aside("in session %s, after %" PRId64 " turn%s", chat->session, n_turns,
                 plural(n_turns));
}

int chat_connect(struct chat *chat)
{
    int r = -1;
    for (kvc_event *stale; chat->client && (r = kvc_wait_event(chat->client, 0, &stale)) > 0;)
        kvc_event_free(stale);
    if (r == 0)
        return 0;
    kvc_free(TAKE(chat->client));
    return connect_daemon_within(&chat->cli, settings_timeout_ms(&chat->cli), &chat->client);
}

static bool is_not_found(const kvc_event *last)
{
    return strcmp(string_of(kvc_event_value(last), "code"), "not_found") == 0;
}

int chat_open(struct chat *chat)
{
    const char *name = cli_value(&chat->cli, FLAG_SESSION);
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    bool continues = name || cli_value(&chat->cli, FLAG_CONTINUE);
    int status = migrate_sessions(&chat->cli, settings_timeout_ms(&chat->cli), &name, continues);
    if (status || (status = chat_connect(chat)))
        return status;
    if (continues) {
        int r = kvc_session_show(chat->client, name, NULL, NULL, &done);
        if (r >= 0)
            chat_switch(chat, kvc_event_value(done));
        if (!name || !is_not_found(done))
            return connect_report(chat->client, r, done);
    }
    chat->session = name ? xstrdup(name) : chat_make_name();
    output_aside("in new session %s", chat->session);
    return 0;
}

int chat_get_messages(struct chat *chat, struct json_object *messages)
{
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    int status = chat_connect(chat);
    if (status)
        return status;
    int r = kvc_session_show(chat->client, chat->session, json_collect, messages, &done);
    return is_not_found(done) ? 0 : connect_report(chat->client, r, done);
}

static void print_speed(const kvc_value *result)
{
    const kvc_value *usage = kvc_value_get(result, "usage");
    int64_t n_output = int_of(usage, "output_tokens"), context = int_of(result, "context_tokens");
    int64_t n_used = int_of(usage, "prompt_tokens") + n_output;
    CLEANUP(buf_free) struct buf speed = {0};
    if (report_speed(result) > 0)
        buf_printf(&speed, ", %.1f a second", report_speed(result));
    output_aside("%" PRId64 " token%s%s; context %" PRId64 " of %" PRId64 " (%" PRId64 "%%)",
                 n_output, plural(n_output), buf_string(&speed), n_used, context,
                 100 * n_used / MAX(context, 1));
}

/* Starts a `generate` request, and leaves its `messages` array open. */
static kvc_request *begin_turn(const struct chat *chat)
{
    kvc_request *request = kvc_request_new("generate");
    kvc_request_add_session(request, chat->session);
    kvc_request_begin_array(request, "messages");
    if (chat->system)
        kvc_request_add_message(request, "system", chat->system, strlen(chat->system));
    return request;
}

static int take_turn(struct chat *chat, kvc_request *request)
{
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    struct stream_style style = {chat->cli.json, true, chat->interrupts,
                                 settings_timeout_ms(&chat->cli)};
    settings_write(chat->settings, request);
    int status;
    if ((status = chat_connect(chat)) ||
        (status = stream_generate(chat->client, request, style, &done)))
        return status;

    const kvc_value *result = kvc_event_value(done);
    const char *finish = string_of(result, "finish");
    bool is_kept = strcmp(finish, "cancelled") != 0 && strcmp(finish, "timeout") != 0;
    status = (chat->cli.json ? json_print_event(done) : 0) ?: report_reply(&chat->cli, result);
    if (strcmp(finish, "cancelled") == 0)
        output_aside("stopped; the session is unchanged, and /retry asks again");
    if (!is_kept)
        return status;
    if (!chat->cli.json && isatty(STDERR_FILENO))
        print_speed(result);
    chat->is_stored = true;
    free(TAKE(chat->system));
    buf_free(&chat->files);
    buf_free(&chat->unanswered);
    return status;
}

static int send_unanswered(struct chat *chat)
{
    CLEANUP(buf_free) struct buf content = {0};
    prompt_add_part(&content, &chat->files);
    prompt_add_part(&content, &chat->unanswered);
    CLEANUP(kvc_request_freep) kvc_request *request = begin_turn(chat);
    kvc_request_add_message(request, "user", content.data, content.size);
    kvc_request_end(request);
    if (chat->files.size && cli_value(&chat->cli, FLAG_TRUNCATE)) {
        CLEANUP(json_object_putp)
        struct json_object *keep = prompt_keep_last_part(&chat->unanswered);
        json_add_to_request(request, "keep", keep);
    }
    return take_turn(chat, request);
}

int chat_send(struct chat *chat, const struct buf *text)
{
    buf_truncate(&chat->unanswered, 0);
    buf_add(&chat->unanswered, text->data, text->size);
    return send_unanswered(chat);
}

static bool has_role(struct json_object *messages, size_t index, const char *role)
{
    return strcmp(json_get_string(json_object_array_get_idx(messages, index), "role") ?: "",
                  role) == 0;
}

int chat_retry(struct chat *chat)
{
    if (chat->unanswered.size)
        return send_unanswered(chat);
    CLEANUP(json_object_putp) struct json_object *messages = json_object_new_array();
    int status = chat_get_messages(chat, messages);
    if (status)
        return status;

    /* The last turn starts at the last run of consecutive user messages. */
    size_t end = json_length(messages), start = end;
    while (start > 0 && !has_role(messages, start - 1, "user"))
        start--;
    bool has_turn = start > 0;
    while (start > 0 && has_role(messages, start - 1, "user"))
        start--;
    if (!has_turn)
        return output_fail(EXIT_FAILURE, "there is nothing to retry");

    end -= has_role(messages, end - 1, "assistant");
    CLEANUP(kvc_request_freep) kvc_request *request = begin_turn(chat);
    for (size_t i = start; i < end; i++)
        json_add_to_request(request, NULL, json_object_array_get_idx(messages, i));
    kvc_request_end(request);
    kvc_request_add_int(request, "rewind", 1);

    /* Pending files belong to the next new message, not to the retry. */
    struct buf files = chat->files;
    chat->files = (struct buf){0};
    status = take_turn(chat, request);
    chat->files = files;
    return status;
}

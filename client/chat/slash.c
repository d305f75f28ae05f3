#include "client/chat/slash.h"

#include <stdio.h>
#include <string.h>

#include "client/common/prompt.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/units.h"

#define SPACE " \t\r\n"
#define LETTERS "abcdefghijklmnopqrstuvwxyz?"

static int switch_to_result(struct chat *chat, int result, const kvc_event *last)
{
    if (result >= 0)
        chat_switch(chat, kvc_event_value(last));
    return connect_report(chat->client, result, last);
}

static int run_fork(struct chat *chat, const char *argument)
{
    if (!chat->is_stored)
        return output_fail(EXIT_FAILURE, "there is nothing to fork yet");
    CLEANUP(freep) char *to = *argument ? xstrdup(argument) : chat_make_name();
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    int status = chat_connect(chat);
    if (status)
        return status;
    int r = kvc_session_fork(chat->client, chat->session, to, &done);
    return switch_to_result(chat, r, done);
}

static int run_undo(struct chat *chat, const char *argument)
{
    int64_t n_turns = 1;
    struct error error;
    if (*argument && units_parse_integer(argument, 1, INT32_MAX, &n_turns, &error) < 0)
        return output_fail(EXIT_USAGE, "/undo: %s", error.message);
    if (!chat->is_stored)
        return output_fail(EXIT_FAILURE, "there is nothing to undo");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    int status = chat_connect(chat);
    if (status)
        return status;
    buf_free(&chat->unanswered);
    int r = kvc_session_rewind(chat->client, chat->session, n_turns, &done);
    return switch_to_result(chat, r, done);
}

static int run_retry(struct chat *chat, const char *argument)
{
    return chat_retry(chat);
}

static int run_system(struct chat *chat, const char *argument)
{
    if (*argument) {
        free(chat->system);
        chat->system = xstrdup(argument);
        output_aside("that is the system message from the next reply on");
        return 0;
    }
    CLEANUP(json_object_putp) struct json_object *messages = json_object_new_array();
    int status = chat->system ? 0 : chat_get_messages(chat, messages);
    struct json_object *first = json_object_array_get_idx(messages, 0);
    CLEANUP(freep) char *json = NULL;
    const char *text = chat->system;
    if (strcmp(json_get_string(first, "role") ?: "", "system") == 0 && json_get(first, "content")) {
        json = json_to_string(json_get(first, "content"), JSON_SPACED);
        text = json_get_string(first, "content") ?: json;
    }
    if (!status)
        output_aside("%s", text ?: "there is no system message; /system TEXT sets one");
    return status;
}

static int run_file(struct chat *chat, const char *argument)
{
    if (!*argument || strcmp(argument, "-") == 0)
        return output_fail(EXIT_USAGE, "/file needs the path of a file");
    bool at_home = strncmp(argument, "~/", 2) == 0 && file_env("HOME");
    CLEANUP(freep)
    char *path = xasprintf("%s%s", at_home ? file_env("HOME") : "", argument + at_home);
    CLEANUP(buf_free) struct buf text = {0};
    int status = prompt_add_file(&chat->cli, path, &text);
    if (status)
        return status;
    prompt_add_part(&chat->files, &text);
    output_aside("%s (%s) will come before your next message", path, units_size(text.size).text);
    return 0;
}

static int run_exit(struct chat *chat, const char *argument)
{
    chat->is_over = true;
    return 0;
}

static int run_help(struct chat *chat, const char *argument);

static const struct slash {
    const char *name, *argument, *help; /* An alias has no help. */
    int (*run)(struct chat *chat, const char *argument);
} slashes[] = {
    {"/retry", "", "ask for the last reply again", run_retry},
    {"/undo", "[TURNS]", "take back the last turn, or several", run_undo},
    {"/fork", "[NAME]", "carry on in a copy of this session", run_fork},
    {"/system", "[TEXT]", "set the system message, or show it", run_system},
    {"/file", "PATH", "put a file before the next message", run_file},
    {"/help", "", "print this", run_help},
    {"/exit", "", "leave, as Ctrl-D does; the session is kept", run_exit},
    {"/quit", "", NULL, run_exit},
    {"/?", "", NULL, run_help},
};

static int run_help(struct chat *chat, const char *argument)
{
    for (const struct slash *it = slashes; it < slashes + ARRAY_SIZE(slashes); it++)
        if (it->help)
            fprintf(stderr, "  %-7s %-8s %s\n", it->name, it->argument, it->help);
    fputs("Ctrl-C stops a reply. For several lines, paste them, press Alt-Enter, end a line\n"
          "with \\, or put them between two lines of \"\"\". Start with // to send a /.\n",
          stderr);
    return 0;
}

bool slash_is_command(const char *text)
{
    return *text == '/' && strcspn(text + 1, SPACE) == strspn(text + 1, LETTERS) &&
           strspn(text + 1, LETTERS) > 0;
}

int slash_run(struct chat *chat, const char *text)
{
    size_t length = strcspn(text, SPACE);
    CLEANUP(freep) char *name = xmemdup(text, length);
    CLEANUP(freep) char *argument = xstrdup(text + length + strspn(text + length, SPACE));
    for (size_t size = strlen(argument); size > 0 && strchr(SPACE, argument[size - 1]);)
        argument[--size] = '\0';

    for (const struct slash *it = slashes; it < slashes + ARRAY_SIZE(slashes); it++) {
        if (strcmp(name, it->name) != 0)
            continue;
        if (*argument && !*it->argument)
            return output_fail(EXIT_USAGE, "%s takes no argument", name);
        return it->run(chat, argument);
    }
    return output_fail(EXIT_USAGE, "there is no command %s; see /help, or send it as /%s", name,
                       name);
}

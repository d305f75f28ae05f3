/* kvctl gen: one reply, streamed. */
#include <string.h>

#include "client/common/json.h"
#include "client/common/migration.h"
#include "client/common/prompt.h"
#include "client/common/report.h"
#include "client/common/stream.h"
#include "client/kvctl/commands.h"

static const struct usage usage = {
    "gen",
    "[PROMPT]",
    "Prints one reply. The prompt is the files, stdin and PROMPT, in that order.",
    settings_flags,
    N_FLAGS,
    .omitted = PIN_FLAGS | MAP_FLAGS,
    .reads_text = true};

/* Prints a tool call per line, with parsed arguments. Truncated calls are not printed. */
static int print_calls(const kvc_value *result)
{
    const kvc_value *calls = kvc_value_get(result, "tool_calls");
    int status = 0;
    if (strcmp(string_of(result, "finish"), "tool_calls") != 0)
        return 0;
    for (size_t i = 0; !status && i < kvc_value_size(calls); i++) {
        CLEANUP(json_object_putp)
        struct json_object *call = json_from_value(kvc_value_at(calls, i));
        const char *text = string_of(kvc_value_at(calls, i), "arguments");
        struct json_object *arguments;
        if (json_parse(text, strlen(text), &arguments, &(struct error){0}) >= 0)
            json_object_object_add(call, "arguments", arguments);
        json_object_object_del(call, "index");
        status = json_print(call);
    }
    return status;
}

int gen_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;

    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("generate");
    const char *session = cli_value(&cli, FLAG_SESSION);
    bool is_turn = session || cli_value(&cli, FLAG_CONTINUE);
    if (is_turn)
        kvc_request_add_session(request, session);
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    struct stream_style style = {
        .quiet = cli.json,
        .end_of_line = !settings_are_raw(&cli) || isatty(STDOUT_FILENO),
        .interrupts = -1,
        .timeout_ms = settings_timeout_ms(&cli),
    };
    if ((status = settings_add(&cli, request)) ||
        (status = prompt_add_to_request(&cli, PROMPT_WHOLE, request)) ||
        (is_turn && (status = migrate_sessions(&cli, style.timeout_ms, &session, 1))) ||
        (status = connect_daemon_within(&cli, style.timeout_ms, &client)) ||
        (status = stream_generate(client, request, style, &done)) ||
        (status = cli.json ? json_print_event(done) : print_calls(kvc_event_value(done))))
        return status;
    return report_reply(&cli, kvc_event_value(done));
}

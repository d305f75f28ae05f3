/* kvctl gen: one reply, streamed. */
#include "client/kvctl/commands.h"
#include "client/kvctl/json.h"
#include "client/kvctl/prompt.h"
#include "client/kvctl/report.h"
#include "client/kvctl/stream.h"

static const struct usage usage = {
    "gen",
    "[PROMPT]",
    "Prints one reply. The prompt is the files, stdin and PROMPT, in that order.",
    settings_flags,
    N_FLAGS,
    .omitted = PIN_FLAGS};

int gen_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;

    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("generate");
    if (cli_value(&cli, FLAG_SESSION) || cli_value(&cli, FLAG_CONTINUE))
        kvc_request_add_session(request, cli_value(&cli, FLAG_SESSION));
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    struct stream_style style = {
        .quiet = cli.json,
        .end_of_line = !cli_value(&cli, FLAG_RAW) || isatty(STDOUT_FILENO),
        .interrupts = -1,
    };
    if ((status = settings_add(&cli, request)) ||
        (status = prompt_add_to_request(&cli, PROMPT_WHOLE, request)) ||
        (status = connect_daemon(&cli, &client)) ||
        (status = stream_generate(client, request, style, &done)) ||
        (cli.json && (status = json_print_event(done))))
        return status;
    return report_reply(&cli, kvc_event_value(done));
}

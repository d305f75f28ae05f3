/* kvctl template: the exact prompt that the chat template makes. */
#include "client/common/input.h"
#include "client/common/settings.h"
#include "client/kvctl/commands.h"

static const struct usage usage = {
    "template",
    NULL,
    "Prints the prompt for the conversation of --messages, generation prompt included.",
    settings_flags,
    N_FLAGS,
    .omitted = ~(FLAG(FLAG_MODEL) | FLAG(FLAG_MESSAGES) | FLAG(FLAG_THINK) | TOOL_FLAGS),
    .reads_text = true};

int template_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    if (!cli_value(&cli, FLAG_MESSAGES))
        return cli_refuse(&cli, FLAG_MESSAGES, "it is required; - reads stdin");

    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("template");
    CLEANUP(json_object_putp) struct json_object *messages = NULL;
    CLEANUP(json_object_putp) struct json_object *tools = NULL;
    if ((status = settings_add(&cli, request)) ||
        (status = input_read_chat(&cli, cli_value(&cli, FLAG_MESSAGES), cli_value(&cli, FLAG_TOOLS),
                                  &messages, &tools)))
        return status;
    json_add_to_request(request, "messages", messages);
    json_add_to_request(request, "tools", tools);
    return connect_print_text(&cli, request);
}

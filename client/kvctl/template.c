/* kvctl template: the exact prompt that the chat template makes. */
#include "client/kvctl/commands.h"
#include "client/kvctl/connect.h"
#include "client/kvctl/input.h"

enum { MODEL, MESSAGES, TOOLS, THINK };

static const struct flag flags[] = {
    [MODEL] = {"model", 'm', "REF", "a GGUF file, a model folder, or a name from `kvctl models`"},
    [MESSAGES] = {"messages", 0, "FILE", "the conversation, as a JSON array; required"},
    [TOOLS] = {"tools", 0, "FILE", "tools for the template to offer, as a JSON array"},
    [THINK] = {"think", 0, "on|off", "whether the model is to reason first"},
};

static const struct usage usage = {
    "template", NULL, "Prints the prompt for a conversation, generation prompt included.", flags,
    .n_flags = ARRAY_SIZE(flags)};

int template_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    if (!cli_value(&cli, MESSAGES))
        return cli_refuse(&cli, MESSAGES, "it is required; - reads stdin");

    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("template");
    CLEANUP(json_object_putp) struct json_object *messages = NULL;
    if ((status = input_add_think(request, cli_value(&cli, THINK))) ||
        (status = input_read_chat(request, cli_value(&cli, MESSAGES), cli_value(&cli, TOOLS),
                                  &messages)))
        return status;
    json_add_to_request(request, "messages", messages);
    connect_add_model(request, cli_value(&cli, MODEL));
    return connect_print_text(&cli, request);
}

/* kvctl tokenize: text to token ids, and back. */
#include <inttypes.h>
#include <string.h>

#include "client/common/connect.h"
#include "client/common/input.h"
#include "client/kvctl/commands.h"
#include "common/base/units.h"

enum { MODEL, DECODE };

static const struct flag flags[] = {
    [MODEL] = {"model", 'm', "REF", "a GGUF file, a model folder, or a name from `kvctl models`"},
    [DECODE] = {"decode", 'd', NULL, "read ids, and print their text"},
};

static const struct usage usage = {"tokenize",
                                   NULL,
                                   "Prints the token ids of stdin, with no template and no BOS.",
                                   flags,
                                   .n_flags = ARRAY_SIZE(flags),
                                   .reads_text = true};

static int print_ids(const struct cli *cli, const struct tokens *tokens)
{
    CLEANUP(json_writer_free) struct json_writer out = {0};
    if (cli->json) {
        json_begin_object(&out, NULL);
        json_begin_array(&out, "tokens");
        for (size_t i = 0; i < tokens->n; i++)
            json_write_int(&out, NULL, tokens->ids[i]);
        json_end_array(&out);
        json_end_object(&out);
    } else {
        for (size_t i = 0; i < tokens->n; i++)
            buf_printf(&out.text, "%s%" PRId32, i ? " " : "", tokens->ids[i]);
    }
    buf_add_string(&out.text, "\n");
    return output_buf(&out.text);
}

static int encode(const struct cli *cli, const struct buf *input)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("tokenize");
    connect_add_model(request, cli_value(cli, MODEL));
    kvc_request_add_text(request, "text", input->data, input->size);

    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    CLEANUP(tokens_free) struct tokens tokens = {0};
    return connect_call(cli, request, connect_collect_ids, &tokens, &done)
               ?: print_ids(cli, &tokens);
}

static int decode(const struct cli *cli, struct buf *input)
{
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("detokenize");
    connect_add_model(request, cli_value(cli, MODEL));
    if (strlen(buf_string(input)) < input->size)
        return output_fail(EXIT_FAILURE, "stdin holds a NUL, and so is not a list of ids");
    kvc_request_begin_array(request, "tokens");
    /* Commas and brackets too, so that a pasted JSON array reads as it looks. */
    for (char *rest = input->data, *word; (word = strsep(&rest, " \t\r\n,[]"));) {
        int64_t id;
        struct error error;
        if (!*word)
            continue;
        if (units_parse_integer(word, 0, INT32_MAX, &id, &error) < 0)
            return output_fail(EXIT_FAILURE, "stdin must hold token ids: %s", error.message);
        kvc_request_add_int(request, NULL, id);
    }
    kvc_request_end(request);
    return connect_print_text(cli, request);
}

int tokenize_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    CLEANUP(buf_free) struct buf input = {0};
    if ((status = input_read(&cli, "-", &input)))
        return status;
    return cli_value(&cli, DECODE) ? decode(&cli, &input) : encode(&cli, &input);
}

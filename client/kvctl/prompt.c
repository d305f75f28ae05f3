#include "client/kvctl/prompt.h"

#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "client/kvctl/input.h"

#define SEPARATOR "\n\n"

enum { SILENT_PIPE_MS = 2000 };

void prompt_add_part(struct buf *prompt, const struct buf *part)
{
    if (prompt->size && part->size)
        buf_add_string(prompt, SEPARATOR);
    buf_add(prompt, part->data, part->size);
}

static int add_file(const struct cli *cli, const char *path, struct buf *prompt, bool *empty)
{
    CLEANUP(buf_free) struct buf text = {0};
    int status = input_read(path, &text);
    *empty = text.size == 0;
    if (!cli_value(cli, FLAG_RAW) && text.size && text.data[text.size - 1] == '\n')
        buf_truncate(&text, text.size - 1 - (text.size > 1 && text.data[text.size - 2] == '\r'));
    prompt_add_part(prompt, &text);
    return status;
}

static bool reads_stdin(const struct cli *cli)
{
    for (const struct given *it = cli->given; it < cli->given + cli->n_given; it++)
        if ((it->flag == FLAG_FILE || it->flag == FLAG_MESSAGES || it->flag == FLAG_TOOLS) &&
            strcmp(it->value, "-") == 0)
            return false;
    return !cli_value(cli, FLAG_NO_STDIN) && !isatty(STDIN_FILENO);
}

static int add_stdin(const struct cli *cli, bool may_be_empty, struct buf *prompt)
{
    /* Where there is a prompt without it, the pipe may be one that the caller merely inherited. */
    struct stat info;
    bool doubtful = (cli->n_operands || prompt->size || may_be_empty) &&
                    fstat(STDIN_FILENO, &info) == 0 &&
                    (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode));
    if (doubtful && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, SILENT_PIPE_MS) == 0)
        output_note("waiting for stdin; use --no-stdin if nothing is coming");
    bool empty;
    int status = add_file(cli, "-", prompt, &empty);
    if (doubtful && empty && !status)
        output_note("warning: stdin was empty");
    return status;
}

int prompt_add_file(const struct cli *cli, const char *path, struct buf *prompt)
{
    bool empty;
    int status = add_file(cli, path, prompt, &empty);
    if (empty && !status)
        output_note("warning: %s is empty", path);
    return status;
}

int prompt_add_files(const struct cli *cli, struct buf *prompt)
{
    int status = 0;
    for (const struct given *it = cli->given; !status && it < cli->given + cli->n_given; it++)
        if (it->flag == FLAG_FILE)
            status = prompt_add_file(cli, it->value, prompt);
    return status;
}

static int read_prompt(const struct cli *cli, enum prompt_kind kind, struct buf *prompt)
{
    bool may_be_empty =
        cli_value(cli, FLAG_MESSAGES) || (kind == PROMPT_PREFIX && cli_value(cli, FLAG_SYSTEM));
    int status = prompt_add_files(cli, prompt);
    if (status || (reads_stdin(cli) && (status = add_stdin(cli, may_be_empty, prompt))))
        return status;

    CLEANUP(buf_free) struct buf words = {0};
    CLEANUP(buf_free) struct buf argument = {0};
    for (int i = 0; i < cli->n_operands; i++)
        buf_printf(&words, "%s%s", i ? " " : "", cli->operands[i]);
    input_from_argument("the prompt", buf_string(&words), &argument);
    prompt_add_part(prompt, &argument);
    if (prompt->size || may_be_empty)
        return 0;
    return output_fail(EXIT_USAGE, "the prompt is empty; give it %s or on stdin",
                       kind == PROMPT_PREFIX ? "with -s or -f," : "as an argument");
}

int prompt_add_to_request(const struct cli *cli, enum prompt_kind kind, kvc_request *request)
{
    CLEANUP(json_object_putp) struct json_object *earlier = NULL;
    CLEANUP(buf_free) struct buf prompt = {0};
    int status;
    if ((status = input_read_chat(request, cli_value(cli, FLAG_MESSAGES),
                                  cli_value(cli, FLAG_TOOLS), &earlier)) ||
        (status = read_prompt(cli, kind, &prompt)))
        return status;
    if (cli_value(cli, FLAG_RAW)) {
        kvc_request_add_text(request, "prompt", prompt.data, prompt.size);
        return 0;
    }

    kvc_request_begin_array(request, "messages");
    if (cli_value(cli, FLAG_SYSTEM)) {
        CLEANUP(buf_free) struct buf system = {0};
        input_from_argument("--system", cli_value(cli, FLAG_SYSTEM), &system);
        kvc_request_add_message(request, "system", system.data, system.size);
    }
    for (size_t i = 0; i < json_length(earlier); i++)
        json_add_to_request(request, NULL, json_object_array_get_idx(earlier, i));
    if (prompt.size && kind == PROMPT_PREFIX)
        buf_add_string(&prompt, SEPARATOR);
    if (prompt.size)
        kvc_request_add_message(request, "user", prompt.data, prompt.size);
    kvc_request_end(request);
    return 0;
}

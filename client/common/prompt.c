#include "client/common/prompt.h"

#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "client/common/input.h"

#define SEPARATOR "\n\n"

enum { SILENT_PIPE_MS = 2000 };

void prompt_add_part(struct buf *prompt, const struct buf *part)
{
    if (prompt->size && part->size)
        buf_add_string(prompt, SEPARATOR);
    buf_add(prompt, part->data, part->size);
}

/* Call after appending a part at `size_before`. Tracks the longest part, for --truncate. */
static void track_longest_part(struct prompt *prompt, size_t size_before)
{
    size_t start = size_before ? size_before + strlen(SEPARATOR) : 0, end = prompt->text.size;
    if (end > start && end - start >= prompt->cut_end - prompt->cut_start) {
        prompt->cut_start = start;
        prompt->cut_end = end;
    }
}

static int add_file(const struct cli *cli, const char *path, struct buf *prompt, bool *empty)
{
    CLEANUP(buf_free) struct buf text = {0};
    int status = input_read(cli, path, &text);
    *empty = text.size == 0;
    for (const char *end = settings_are_raw(cli) ? "" : "\n\r"; *end; end++) /* LF, CRLF or CR */
        if (text.size && text.data[text.size - 1] == *end)
            buf_truncate(&text, text.size - 1);
    prompt_add_part(prompt, &text);
    return status;
}

size_t prompt_stdin_flag(const struct cli *cli)
{
    const uint64_t of_files = FLAG(FLAG_FILE) | FLAG(FLAG_MESSAGES) | FLAG(FLAG_TOOLS) |
                              FLAG(FLAG_SUFFIX) | FLAG(FLAG_SCHEMA);
    for (const struct given *it = cli->given; it < cli->given + cli->n_given; it++)
        if (of_files & FLAG(it->flag) && strcmp(it->value, "-") == 0)
            return it->flag;
    return N_FLAGS;
}

static bool reads_stdin(const struct cli *cli, enum prompt_kind kind)
{
    return kind != PROMPT_INSTRUCTION && prompt_stdin_flag(cli) == N_FLAGS &&
           !cli_value(cli, FLAG_NO_STDIN) && !isatty(STDIN_FILENO);
}

static int add_stdin(const struct cli *cli, bool may_be_empty, struct buf *prompt)
{
    /* If there is already a prompt, a pipe on stdin may have been inherited by accident. */
    struct stat info;
    bool may_be_inherited = (cli->n_operands || prompt->size || may_be_empty) &&
                            fstat(STDIN_FILENO, &info) == 0 &&
                            (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode));
    if (may_be_inherited && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, SILENT_PIPE_MS) == 0)
        output_note("waiting for stdin; use --no-stdin if nothing is coming");
    bool empty;
    int status = add_file(cli, "-", prompt, &empty);
    if (may_be_inherited && empty && !status)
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

static int read_text(const struct cli *cli, enum prompt_kind kind, struct prompt *out)
{
    struct buf *prompt = &out->text;
    bool may_be_empty = kind == PROMPT_INSTRUCTION || cli_value(cli, FLAG_MESSAGES) ||
                        cli_value(cli, FLAG_SUFFIX) ||
                        (kind == PROMPT_PREFIX && cli_value(cli, FLAG_SYSTEM));
    int status = 0;
    for (const struct given *it = cli->given; !status && it < cli->given + cli->n_given; it++) {
        size_t size_before = prompt->size;
        status = it->flag == FLAG_FILE ? prompt_add_file(cli, it->value, prompt) : 0;
        track_longest_part(out, size_before);
    }
    size_t files_size = prompt->size;
    if (status || (reads_stdin(cli, kind) && (status = add_stdin(cli, may_be_empty, prompt))))
        return status;
    track_longest_part(out, files_size);

    CLEANUP(buf_free) struct buf words = {0};
    CLEANUP(buf_free) struct buf argument = {0};
    for (int i = 0; i < cli->n_operands; i++)
        buf_printf(&words, "%s%s", i ? " " : "", cli->operands[i]);
    if ((status = input_from_argument("the prompt", buf_string(&words), &argument)))
        return status;
    prompt_add_part(prompt, &argument);
    if (!out->cut_end) /* The argument is an instruction only if there is other text. */
        out->cut_end = prompt->size;
    if (prompt->size || may_be_empty)
        return 0;
    return output_fail(EXIT_USAGE, "the prompt is empty; give it %s or on stdin",
                       kind == PROMPT_PREFIX ? "with -s or -f," : "as an argument");
}

static void add_kept(struct json_object *keep, const char *text, size_t size)
{
    if (size)
        json_object_array_add(keep, json_object_new_string_len(text, (int)size));
}

static void add_kept_messages(struct json_object *keep, struct json_object *messages)
{
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *content = json_get(json_object_array_get_idx(messages, i), "content");
        add_kept(keep, json_object_get_string(content), json_object_get_string_len(content));
        for (size_t j = 0; j < json_length(content); j++) {
            struct json_object *text = json_get(json_object_array_get_idx(content, j), "text");
            add_kept(keep, json_object_get_string(text), json_object_get_string_len(text));
        }
    }
}

/* The strings that --truncate must keep. For `map`, that is the instruction and the examples. */
static struct json_object *list_kept(const struct prompt *prompt, enum prompt_kind kind)
{
    struct json_object *keep = json_object_new_array();
    const char *text = buf_string(&prompt->text);
    if (kind == PROMPT_INSTRUCTION) {
        CLEANUP(buf_free) struct buf start = {0};
        buf_add(&start, text, prompt->text.size);
        buf_add_string(&start, start.size ? SEPARATOR : "");
        add_kept(keep, start.data, start.size);
        add_kept_messages(keep, prompt->earlier);
    } else {
        add_kept(keep, text, prompt->cut_start);
        add_kept(keep, text + prompt->cut_end, prompt->text.size - prompt->cut_end);
    }
    return keep;
}

struct json_object *prompt_keep_last_part(const struct buf *part)
{
    struct json_object *keep = json_object_new_array();
    CLEANUP(buf_free) struct buf end = {0};
    buf_add_string(&end, SEPARATOR);
    buf_add(&end, part->data, part->size);
    add_kept(keep, end.data, end.size);
    return keep;
}

int prompt_read(const struct cli *cli, enum prompt_kind kind, struct prompt *out)
{
    out->is_raw = settings_are_raw(cli);
    int status;
    if ((status = input_read_chat(cli, cli_value(cli, FLAG_MESSAGES), cli_value(cli, FLAG_TOOLS),
                                  &out->earlier, &out->tools)) ||
        (status = read_text(cli, kind, out)))
        return status;
    const char *system = cli_value(cli, FLAG_SYSTEM);
    if (system && (status = input_from_argument("--system", system, &out->system)))
        return status;
    if (out->text.size && kind == PROMPT_PREFIX && !out->is_raw)
        buf_add_string(&out->text, SEPARATOR);
    if (cli_value(cli, FLAG_TRUNCATE) && !cli_value(cli, FLAG_SUFFIX))
        out->keep = list_kept(out, kind);
    return 0;
}

void prompt_free(struct prompt *prompt)
{
    buf_free(&prompt->system);
    json_object_put(prompt->earlier);
    json_object_put(prompt->tools);
    buf_free(&prompt->text);
    json_object_put(prompt->keep);
}

static void write_messages(struct json_object *messages, kvc_request *request)
{
    for (size_t i = 0; i < json_length(messages); i++)
        json_add_to_request(request, NULL, json_object_array_get_idx(messages, i));
}

void prompt_write(const struct prompt *prompt, struct json_object *later, const struct buf *text,
                  kvc_request *request)
{
    json_add_to_request(request, "tools", prompt->tools);
    if (json_length(prompt->keep))
        json_add_to_request(request, "keep", prompt->keep);
    if (prompt->is_raw) {
        kvc_request_add_text(request, "prompt", buf_string(text), text->size);
        return;
    }
    kvc_request_begin_array(request, "messages");
    if (prompt->system.data) /* An empty one replaces the template's own. */
        kvc_request_add_message(request, "system", prompt->system.data, prompt->system.size);
    write_messages(prompt->earlier, request);
    write_messages(later, request);
    if (text->size)
        kvc_request_add_message(request, "user", text->data, text->size);
    kvc_request_end(request);
}

int prompt_add_to_request(const struct cli *cli, enum prompt_kind kind, kvc_request *request)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    int status = prompt_read(cli, kind, &prompt);
    if (!status)
        prompt_write(&prompt, NULL, &prompt.text, request);
    return status;
}

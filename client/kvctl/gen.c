/* kvctl gen: one reply, streamed. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/units.h"
#include "client/kvctl/commands.h"
#include "client/kvctl/input.h"
#include "client/kvctl/stream.h"

enum { SILENT_PIPE_MS = 2000 };

enum {
    MODEL,
    SYSTEM,
    FILE_FLAG,
    MESSAGES,
    TOOLS,
    RAW,
    THINK,
    NO_STDIN,
    MAX_TOKENS,
    TEMPERATURE,
    TOP_K,
    TOP_P,
    MIN_P,
    REPEAT_PENALTY,
    PRESENCE_PENALTY,
    FREQUENCY_PENALTY,
    SEED,
    STOP,
    IGNORE_EOS,
    PRIORITY,
    TIMEOUT,
    TRUNCATE,
    NO_CACHE,
    LOGPROBS,
    USAGE,
};

static const struct flag flags[] = {
    [MODEL] = {"model", 'm', "REF", "a model folder or a pulled hub id"},
    [SYSTEM] = {"system", 's', "TEXT", "the system message"},
    [FILE_FLAG] = {"file", 'f', "FILE", "put a file before the prompt; repeatable"},
    [MESSAGES] = {"messages", 0, "FILE", "the conversation so far, as a JSON array"},
    [TOOLS] = {"tools", 0, "FILE", "tools for the template to offer, as a JSON array"},
    [RAW] = {"raw", 0, NULL, "continue the text, without the chat template"},
    [THINK] = {"think", 0, "on|off", "whether the model reasons first"},
    [NO_STDIN] = {"no-stdin", 0, NULL, "do not read stdin"},
    [MAX_TOKENS] = {"max-tokens", 'n', "N", "the longest reply (the rest of the context)"},
    [TEMPERATURE] = {"temperature", 't', "T", "0 is greedy (the model's own)"},
    [TOP_K] = {"top-k", 0, "N", "keep the N likeliest tokens; 0 keeps all"},
    [TOP_P] = {"top-p", 0, "P", "keep the likeliest tokens that add up to P"},
    [MIN_P] = {"min-p", 0, "P", "keep tokens at least P times as likely as the best"},
    [REPEAT_PENALTY] = {"repeat-penalty", 0, "X", "divide the logits of tokens already seen"},
    [PRESENCE_PENALTY] = {"presence-penalty", 0, "X", "subtract from tokens already in the reply"},
    [FREQUENCY_PENALTY] = {"frequency-penalty", 0, "X", "the same, for each time that they are"},
    [SEED] = {"seed", 0, "N", "make the sampling repeatable"},
    [STOP] = {"stop", 0, "TEXT", "end the reply before this text; repeatable"},
    [IGNORE_EOS] = {"ignore-eos", 0, NULL, "go on past the end of the model's turn"},
    [PRIORITY] = {"priority", 0, "NAME", "interactive, normal or batch"},
    [TIMEOUT] = {"timeout", 0, "DURATION", "give up after this long"},
    [TRUNCATE] = {"truncate", 0, NULL, "cut a prompt that is too long"},
    [NO_CACHE] = {"no-cache", 0, NULL, "neither use nor fill the prefix cache"},
    [LOGPROBS] = {"logprobs", 0, NULL, "report each chosen token's log probability"},
    [USAGE] = {"usage", 'u', NULL, "report token counts and speed on stderr"},
};

static const struct usage usage = {
    "gen", "[PROMPT]",
    "Prints one reply. The prompt is the files, stdin and PROMPT, in that order.", flags,
    ARRAY_SIZE(flags)};

/* Flags that become one key of the request. */
static const struct setting {
    size_t flag;
    const char *key;
    enum { ON, OFF, INTEGER, NUMBER, DURATION, NAME } kind;
    double min, max;
} settings[] = {
    {MAX_TOKENS, "max_tokens", INTEGER, 1, INT32_MAX},
    {TEMPERATURE, "temperature", NUMBER, 0, 100},
    {TOP_K, "top_k", INTEGER, 0, INT32_MAX},
    {TOP_P, "top_p", NUMBER, 0, 1},
    {MIN_P, "min_p", NUMBER, 0, 1},
    {REPEAT_PENALTY, "repeat_penalty", NUMBER, 0.01, 100},
    {PRESENCE_PENALTY, "presence_penalty", NUMBER, -100, 100},
    {FREQUENCY_PENALTY, "frequency_penalty", NUMBER, -100, 100},
    {SEED, "seed", INTEGER, 0, 0x1p63},
    {TIMEOUT, "timeout_ms", .kind = DURATION},
    {PRIORITY, "priority", .kind = NAME},
    {IGNORE_EOS, "ignore_eos", .kind = ON},
    {TRUNCATE, "truncate", .kind = ON},
    {LOGPROBS, "logprobs", .kind = ON},
    {NO_CACHE, "cache", .kind = OFF},
};

static int add_setting(kvc_request *request, const struct setting *setting, const char *text,
                       struct error *error)
{
    static const char *const priorities[] = {"interactive", "normal", "batch", NULL};
    int64_t integer;
    double number;
    int r = 0;
    switch (setting->kind) {
    case ON:
    case OFF:
        kvc_request_add_bool(request, setting->key, setting->kind == ON);
        break;
    case INTEGER:
        r = units_parse_integer(text, (int64_t)setting->min,
                                setting->max < 0x1p63 ? (int64_t)setting->max : INT64_MAX, &integer,
                                error);
        if (r >= 0)
            kvc_request_add_int(request, setting->key, integer);
        break;
    case NUMBER:
        if ((r = units_parse_number(text, setting->min, setting->max, &number, error)) >= 0)
            kvc_request_add_double(request, setting->key, number);
        break;
    case DURATION:
        if ((r = units_parse_duration(text, &integer, error)) >= 0 && integer > 0)
            kvc_request_add_int(request, setting->key, integer);
        break;
    case NAME:
        if ((r = units_parse_choice(text, priorities, error)) >= 0)
            kvc_request_add_string(request, setting->key, priorities[r]);
        break;
    }
    return r;
}

static int add_settings(const struct cli *cli, kvc_request *request)
{
    static const size_t chat_only[] = {SYSTEM, MESSAGES, TOOLS, THINK};
    for (size_t i = 0; i < ARRAY_SIZE(chat_only); i++)
        if (cli_value(cli, RAW) && cli_value(cli, chat_only[i]))
            return cli_refuse(cli, chat_only[i], "it needs the chat template, which --raw skips");

    for (const struct setting *it = settings; it < settings + ARRAY_SIZE(settings); it++) {
        struct error error;
        const char *text = cli_value(cli, it->flag);
        if (text && add_setting(request, it, text, &error) < 0)
            return cli_refuse(cli, it->flag, error.message);
    }
    kvc_request_begin_array(request, "stop");
    for (const struct given *it = cli->given; it < cli->given + cli->n_given; it++) {
        if (it->flag != STOP)
            continue;
        if (!*it->value)
            return cli_refuse(cli, STOP, "it is empty");
        CLEANUP(buf_free) struct buf stop = {0};
        input_from_argument("--stop", it->value, &stop);
        kvc_request_add_text(request, NULL, stop.data, stop.size);
    }
    kvc_request_end(request);
    connect_add_model(request, cli_value(cli, MODEL));
    return input_add_think(request, cli_value(cli, THINK));
}

/* Parts are set apart by one blank line. */
static void add_part(struct buf *prompt, const struct buf *part)
{
    if (prompt->size && part->size)
        buf_add_string(prompt, "\n\n");
    buf_add(prompt, part->data, part->size);
}

static int add_file(const struct cli *cli, const char *path, struct buf *prompt, bool *empty)
{
    CLEANUP(buf_free) struct buf text = {0};
    int status = input_read(path, &text);
    *empty = text.size == 0;
    if (!cli_value(cli, RAW) && text.size && text.data[text.size - 1] == '\n')
        buf_truncate(&text, text.size - 1 - (text.size > 1 && text.data[text.size - 2] == '\r'));
    add_part(prompt, &text);
    return status;
}

static bool reads_stdin(const struct cli *cli)
{
    for (const struct given *it = cli->given; it < cli->given + cli->n_given; it++)
        if ((it->flag == FILE_FLAG || it->flag == MESSAGES || it->flag == TOOLS) &&
            strcmp(it->value, "-") == 0)
            return false;
    return !cli_value(cli, NO_STDIN) && !isatty(STDIN_FILENO);
}

static int add_stdin(const struct cli *cli, struct buf *prompt)
{
    /* Where there is a prompt without it, the pipe may be one that the caller merely inherited. */
    struct stat info;
    bool doubtful = (cli->n_operands || prompt->size || cli_value(cli, MESSAGES)) &&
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

static int read_prompt(const struct cli *cli, struct buf *prompt)
{
    int status = 0;
    for (const struct given *it = cli->given; !status && it < cli->given + cli->n_given; it++) {
        bool empty = false;
        if (it->flag == FILE_FLAG && !(status = add_file(cli, it->value, prompt, &empty)) && empty)
            output_note("warning: %s is empty", it->value);
    }
    if (status || (reads_stdin(cli) && (status = add_stdin(cli, prompt))))
        return status;

    CLEANUP(buf_free) struct buf words = {0};
    CLEANUP(buf_free) struct buf argument = {0};
    for (int i = 0; i < cli->n_operands; i++)
        buf_printf(&words, "%s%s", i ? " " : "", cli->operands[i]);
    input_from_argument("the prompt", buf_string(&words), &argument);
    add_part(prompt, &argument);
    if (prompt->size == 0 && !cli_value(cli, MESSAGES))
        return output_fail(EXIT_USAGE, "the prompt is empty; give it as an argument or on stdin");
    return 0;
}

static int add_input(const struct cli *cli, kvc_request *request)
{
    CLEANUP(json_object_putp) struct json_object *earlier = NULL;
    CLEANUP(buf_free) struct buf prompt = {0};
    int status;
    if ((status =
             input_read_chat(request, cli_value(cli, MESSAGES), cli_value(cli, TOOLS), &earlier)) ||
        (status = read_prompt(cli, &prompt)))
        return status;
    if (cli_value(cli, RAW)) {
        kvc_request_add_text(request, "prompt", prompt.data, prompt.size);
        return 0;
    }

    kvc_request_begin_array(request, "messages");
    if (cli_value(cli, SYSTEM)) {
        CLEANUP(buf_free) struct buf system = {0};
        input_from_argument("--system", cli_value(cli, SYSTEM), &system);
        kvc_request_add_message(request, "system", system.data, system.size);
    }
    for (size_t i = 0; i < json_length(earlier); i++)
        json_add_to_request(request, NULL, json_object_array_get_idx(earlier, i));
    if (prompt.size)
        kvc_request_add_message(request, "user", prompt.data, prompt.size);
    kvc_request_end(request);
    return 0;
}

static int64_t count_of(const kvc_event *done, const char *key)
{
    return kvc_value_int(kvc_value_get(event_get(done, "usage"), key));
}

static void print_usage(const kvc_event *done)
{
    double first_ms = kvc_value_double(kvc_value_get(event_get(done, "timing"), "first_token_ms"));
    double total_ms = kvc_value_double(kvc_value_get(event_get(done, "timing"), "total_ms"));
    int64_t n_output = count_of(done, "output_tokens");
    fprintf(stderr,
            "%" PRId64 " tokens in (%" PRId64 " cached), %" PRId64 " out; the first after %.0f ms",
            count_of(done, "prompt_tokens"), count_of(done, "cached_tokens"), n_output, first_ms);
    if (n_output > 1 && total_ms > first_ms)
        fprintf(stderr, ", then %.1f a second",
                (double)(n_output - 1) * 1e3 / (total_ms - first_ms));
    fprintf(stderr, "; seed %" PRId64 "\n", kvc_value_int(event_get(done, "seed")));
}

static int report(const struct cli *cli, const kvc_event *done)
{
    const kvc_value *tokens = event_get(done, "tokens"), *logprobs = event_get(done, "logprobs");
    for (size_t i = 0; !cli->json && i < kvc_value_size(logprobs); i++)
        fprintf(stderr, "%" PRId64 "\t%.9g\n", kvc_value_int(kvc_value_at(tokens, i)),
                kvc_value_double(kvc_value_at(logprobs, i)));
    connect_warn(done);
    if (cli_value(cli, USAGE))
        print_usage(done);
    if (count_of(done, "truncated_tokens"))
        output_note("the prompt was cut by %" PRId64 " tokens, to %" PRId64,
                    count_of(done, "truncated_tokens"), count_of(done, "prompt_tokens"));

    const char *finish = kvc_value_string(event_get(done, "finish")) ?: "";
    int64_t n_output = count_of(done, "output_tokens");
    if (strcmp(finish, "timeout") == 0)
        return output_fail(EXIT_FAILURE, "timed out after %s", cli_value(cli, TIMEOUT));
    if (strcmp(finish, "length") == 0)
        output_note("the reply was cut off at token %" PRId64 ", by %s", n_output,
                    n_output == strtoll(cli_value(cli, MAX_TOKENS) ?: "0", NULL, 10)
                        ? "--max-tokens"
                        : "the end of the context");
    return 0;
}

int gen_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;

    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("generate");
    CLEANUP(kvc_freep) kvc_client *client = NULL;
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    struct stream_style style = {
        .quiet = cli.json,
        .end_of_line = !cli_value(&cli, RAW) || isatty(STDOUT_FILENO),
    };
    if ((status = add_settings(&cli, request)) || (status = add_input(&cli, request)) ||
        (status = connect_daemon(&cli, &client)) ||
        (status = stream_generate(client, request, style, &done)) ||
        (cli.json && (status = json_print_event(done))))
        return status;
    return report(&cli, done);
}

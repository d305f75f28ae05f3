#include "client/common/settings.h"

#include <string.h>

#include "client/common/input.h"
#include "common/base/units.h"

const struct flag settings_flags[N_FLAGS] = {
    [FLAG_MODEL] = {"model", 'm', "REF",
                    "a GGUF file, a model folder, or a name from `kvctl models`"},
    [FLAG_SYSTEM] = {"system", 's', "TEXT", "the system message"},
    [FLAG_FILE] = {"file", 'f', "FILE", "put a file before the prompt; repeatable"},
    [FLAG_MESSAGES] = {"messages", 0, "FILE", "the conversation so far, as a JSON array"},
    [FLAG_TOOLS] = {"tools", 0, "FILE", "tools for the template to offer, as a JSON array"},
    [FLAG_TOOL_CHOICE] = {"tool-choice", 0, "auto|none|required|TOOL",
                          "whether to call a tool, or which; calls become JSON"},
    [FLAG_RAW] = {"raw", 0, NULL, "continue the text, without the chat template"},
    [FLAG_THINK] = {"think", 0, "on|off", "whether the model reasons first"},
    [FLAG_NO_STDIN] = {"no-stdin", 0, NULL, "do not read stdin"},
    [FLAG_SESSION] = {"session", 'S', "NAME", "make or continue this conversation"},
    [FLAG_CONTINUE] = {"continue", 'c', NULL, "continue the last conversation"},
    [FLAG_CACHE_KEY] = {"cache-key", 0, "KEY",
                        "hold this conversation's pages, as a session's are"},
    [FLAG_SUFFIX] = {"suffix", 0, "FILE", "write what goes between the prompt and this file"},
    [FLAG_SCHEMA] = {"schema", 0, "FILE", "answer in JSON that fits this JSON Schema"},
    [FLAG_CHOICE] = {"choice", 0, "A,B", "answer with one of these; \\, is a comma; repeatable"},
    [FLAG_MAX_TOKENS] = {"max-tokens", 'n', "N", "the longest reply (the rest of the context)"},
    [FLAG_TEMPERATURE] = {"temperature", 't', "T",
                          "0 is greedy (the model's own; 0 under --choice)"},
    [FLAG_TOP_K] = {"top-k", 0, "N", "keep the N likeliest tokens; 0 keeps all"},
    [FLAG_TOP_P] = {"top-p", 0, "P", "keep the likeliest tokens that add up to P"},
    [FLAG_MIN_P] = {"min-p", 0, "P", "keep tokens at least P times as likely as the best"},
    [FLAG_REPEAT_PENALTY] = {"repeat-penalty", 0, "X", "divide the logits of tokens already seen"},
    [FLAG_PRESENCE_PENALTY] = {"presence-penalty", 0, "X",
                               "subtract from tokens already in the reply"},
    [FLAG_FREQUENCY_PENALTY] = {"frequency-penalty", 0, "X",
                                "the same, for each time that they are"},
    [FLAG_SEED] = {"seed", 0, "N", "make the sampling repeatable"},
    [FLAG_STOP] = {"stop", 0, "TEXT", "end the reply before this text; repeatable"},
    [FLAG_IGNORE_EOS] = {"ignore-eos", 0, NULL, "go on past the end of the model's turn"},
    [FLAG_PRIORITY] = {"priority", 0, "interactive|normal|batch", "the place in the queue"},
    [FLAG_TIMEOUT] = {"timeout", 0, "DURATION", "give up after this long"},
    [FLAG_TRUNCATE] = {"truncate", 0, NULL, "cut a prompt that is too long"},
    [FLAG_NO_CACHE] = {"no-cache", 0, NULL, "neither use nor fill the prefix cache"},
    [FLAG_CACHE_RETENTION] = {"cache-retention", 0, "disk|in_memory",
                              "whether the cache may write this prompt to disk (disk)"},
    [FLAG_LOGPROBS] = {"logprobs", 0, NULL, "report each chosen token's log probability"},
    [FLAG_EXPLAIN] = {"explain", 0, NULL, "say what the cache gave, and why not more"},
    [FLAG_USAGE] = {"usage", 'u', NULL, "report token counts and speed on stderr"},
    [FLAG_NAME] = {"name", 0, "NAME", "the pin's name (one made from its content)"},
    [FLAG_TTL] = {"ttl", 0, "DURATION", "unpin it after this long (never)"},
    [FLAG_PUBLISH] = {"publish", 0, NULL, "make it a hit for every tenant; for administrators"},
    [FLAG_NULL] = {"null", '0', NULL, "lines end with NUL, in and out, and nothing is escaped"},
    [FLAG_JSONL] = {"jsonl", 0, NULL, "each line is a JSON string, or has `prompt` or `messages`"},
    [FLAG_PARALLEL] = {"parallel", 'P', "N", "the most lines at once (enough to fill the batch)"},
};

/* Flags that become one key of the request. */
static const struct setting {
    size_t flag;
    const char *key;
    enum { ON, OFF, SWITCH, INTEGER, NUMBER, DURATION, PRIORITY, RETENTION, TOOL, TEXT } kind;
    double min, max;
} settings[] = {
    {FLAG_MAX_TOKENS, "max_tokens", INTEGER, 1, INT32_MAX},
    {FLAG_TEMPERATURE, "temperature", NUMBER, 0, 100},
    {FLAG_TOP_K, "top_k", INTEGER, 0, INT32_MAX},
    {FLAG_TOP_P, "top_p", NUMBER, 0, 1},
    {FLAG_MIN_P, "min_p", NUMBER, 0, 1},
    {FLAG_REPEAT_PENALTY, "repeat_penalty", NUMBER, 0.01, 100},
    {FLAG_PRESENCE_PENALTY, "presence_penalty", NUMBER, -100, 100},
    {FLAG_FREQUENCY_PENALTY, "frequency_penalty", NUMBER, -100, 100},
    {FLAG_SEED, "seed", INTEGER, 0, 0x1p63},
    {FLAG_TIMEOUT, "timeout_ms", .kind = DURATION},
    {FLAG_PRIORITY, "priority", .kind = PRIORITY},
    {FLAG_IGNORE_EOS, "ignore_eos", .kind = ON},
    {FLAG_TRUNCATE, "truncate", .kind = ON},
    {FLAG_LOGPROBS, "logprobs", .kind = ON},
    {FLAG_NO_CACHE, "cache", .kind = OFF},
    {FLAG_EXPLAIN, "explain", .kind = ON},
    {FLAG_THINK, "think", .kind = SWITCH},
    {FLAG_TOOL_CHOICE, "tool_choice", .kind = TOOL},
    {FLAG_CACHE_KEY, "cache_key", .kind = TEXT},
    {FLAG_CACHE_RETENTION, "cache_retention", .kind = RETENTION},
    {FLAG_NAME, "name", .kind = TEXT},
    {FLAG_PUBLISH, "publish", .kind = ON},
    {FLAG_TTL, "ttl_ms", .kind = DURATION},
};

static struct json_object *tool_choice_of(const char *text)
{
    static const char *const modes[] = {"auto", "none", "required", NULL};
    if (units_parse_choice(text, modes, &(struct error){0}) >= 0)
        return json_object_new_string(text);
    struct json_object *named = json_object_new_object();
    json_object_object_add(named, "name", json_object_new_string(text));
    return named;
}

/* A duration of 0 is no limit, and leaves *out as it is. */
static int parse_setting(const struct setting *setting, const char *text, struct json_object **out,
                         struct error *error)
{
    static const char *const priorities[] = {"interactive", "normal", "batch", NULL};
    static const char *const retentions[] = {"disk", "in_memory", NULL};
    int64_t integer;
    double number;
    int r = 0;
    switch (setting->kind) {
    case ON:
    case OFF:
        *out = json_object_new_boolean(setting->kind == ON);
        break;
    case SWITCH:
        if ((r = units_parse_choice(text, (const char *const[]){"off", "on", NULL}, error)) >= 0)
            *out = json_object_new_boolean(r);
        break;
    case INTEGER:
        r = units_parse_integer(text, (int64_t)setting->min,
                                setting->max < 0x1p63 ? (int64_t)setting->max : INT64_MAX, &integer,
                                error);
        if (r >= 0)
            *out = json_object_new_int64(integer);
        break;
    case NUMBER:
        if ((r = units_parse_number(text, setting->min, setting->max, &number, error)) >= 0)
            *out = json_object_new_double(number);
        break;
    case DURATION:
        if ((r = units_parse_duration(text, &integer, error)) >= 0 && integer > 0)
            *out = json_object_new_int64(integer);
        break;
    case PRIORITY:
        if ((r = units_parse_choice(text, priorities, error)) >= 0)
            *out = json_object_new_string(text);
        break;
    case RETENTION:
        if ((r = units_parse_choice(text, retentions, error)) >= 0)
            *out = json_object_new_string(retentions[r]);
        break;
    case TOOL:
        *out = tool_choice_of(text);
        break;
    case TEXT:
        *out = json_object_new_string(text);
        break;
    }
    return r;
}

/* Appends to the array `key`, creating it if needed. Returns false for empty text. */
static bool add_member(struct json_object *keys, const char *key, const struct buf *text)
{
    if (!json_get(keys, key))
        json_object_object_add(keys, key, json_object_new_array());
    return text->size && json_object_array_add(json_get(keys, key), json_from_buf(text)) == 0;
}

static int add_stop(const struct cli *cli, const char *text, struct json_object *keys)
{
    CLEANUP(buf_free) struct buf stop = {0};
    int status = input_from_argument("--stop", text, &stop);
    return status || add_member(keys, "stop", &stop) ? status
                                                     : cli_refuse(cli, FLAG_STOP, "it is empty");
}

/* Splits at commas. A backslash escapes a comma or a backslash, and is literal elsewhere. */
static int add_choices(const struct cli *cli, const char *text, struct json_object *keys)
{
    CLEANUP(buf_free) struct buf list = {0};
    int status = input_from_argument("--choice", text, &list);
    if (status)
        return status;
    const char *at = buf_string(&list);
    do {
        CLEANUP(buf_free) struct buf choice = {0};
        for (; *at && *at != ','; at++) {
            at += at[0] == '\\' && (at[1] == ',' || at[1] == '\\');
            buf_add(&choice, at, 1);
        }
        if (!add_member(keys, "choice", &choice))
            return cli_refuse(cli, FLAG_CHOICE, "one is empty; write a comma within one as \\,");
    } while (*at++);
    return 0;
}

/* The schema is sent as JSON text, so that the frame's depth limit does not apply to it. */
static int add_schema(const struct cli *cli, const char *path, struct json_object *keys)
{
    CLEANUP(buf_free) struct buf text = {0};
    CLEANUP(json_object_putp) struct json_object *checked = NULL;
    int status = input_read_json(cli, path, &text, &checked);
    json_object_object_add(keys, "schema", json_from_buf(&text));
    return status;
}

static int add_suffix(const struct cli *cli, const char *path, struct json_object *keys)
{
    CLEANUP(buf_free) struct buf text = {0};
    int status = input_read(cli, path, &text);
    json_object_object_add(keys, "suffix", json_from_buf(&text));
    return status;
}

static int check_conflicts(const struct cli *cli)
{
#define STORED (FLAG(FLAG_SESSION) | FLAG(FLAG_CONTINUE))
#define CHAT_ONLY (FLAG(FLAG_SYSTEM) | FLAG(FLAG_MESSAGES) | FLAG(FLAG_THINK) | TOOL_FLAGS | STORED)
    static const struct conflict {
        size_t flag;
        uint64_t refused;
        const char *cause;
    } conflicts[] = {
        {FLAG_RAW, CHAT_ONLY, "it needs the chat template, which --raw skips"},
        {FLAG_SUFFIX, CHAT_ONLY, "it needs the chat template, which --suffix skips"},
        {FLAG_SESSION, FLAG(FLAG_CONTINUE), "--session already says which conversation"},
        {FLAG_CACHE_KEY, STORED, "a session's pages are held already, without --cache-key"},
        {FLAG_CACHE_RETENTION, STORED, "a session is on disk, whatever --cache-retention says"},
        {FLAG_SCHEMA, FLAG(FLAG_CHOICE) | FLAG(FLAG_STOP) | FLAG(FLAG_IGNORE_EOS),
         "--schema already says what the reply is, and where it ends"},
        {FLAG_CHOICE, FLAG(FLAG_STOP) | FLAG(FLAG_IGNORE_EOS),
         "--choice already says where the reply ends"},
    };
    for (const struct conflict *it = conflicts; it < conflicts + ARRAY_SIZE(conflicts); it++)
        for (size_t i = 0; i < cli->n_given; i++)
            if (it->refused & FLAG(cli->given[i].flag) && cli_value(cli, it->flag))
                return cli_refuse(cli, cli->given[i].flag, it->cause);
    return 0;
}

int settings_read(const struct cli *cli, struct json_object **out)
{
    struct json_object *keys = *out = json_object_new_object();
    int status = check_conflicts(cli);
    for (size_t i = 0; !status && i < ARRAY_SIZE(settings); i++) {
        struct error error;
        struct json_object *value = NULL;
        const char *text = cli_value(cli, settings[i].flag);
        if (text && parse_setting(&settings[i], text, &value, &error) < 0)
            status = cli_refuse(cli, settings[i].flag, error.message);
        if (value)
            json_object_object_add(keys, settings[i].key, value);
    }
    for (const struct given *it = cli->given; !status && it < cli->given + cli->n_given; it++) {
        if (it->flag == FLAG_STOP)
            status = add_stop(cli, it->value, keys);
        else if (it->flag == FLAG_CHOICE)
            status = add_choices(cli, it->value, keys);
    }
    if (!status && cli_value(cli, FLAG_SCHEMA))
        status = add_schema(cli, cli_value(cli, FLAG_SCHEMA), keys);
    if (!status && cli_value(cli, FLAG_SUFFIX))
        status = add_suffix(cli, cli_value(cli, FLAG_SUFFIX), keys);
    CLEANUP(freep) char *model = connect_model(cli_value(cli, FLAG_MODEL));
    if (model)
        json_object_object_add(keys, "model", json_object_new_string(model));
    return status;
}

/* --choice is classification, whose result should not change from run to run. */
void settings_write(struct json_object *keys, kvc_request *request)
{
    json_add_members(request, keys);
    if (json_get(keys, "choice") && !json_get(keys, "temperature"))
        kvc_request_add_double(request, "temperature", 0);
}

int settings_add(const struct cli *cli, kvc_request *request)
{
    CLEANUP(json_object_putp) struct json_object *keys = NULL;
    int status = settings_read(cli, &keys);
    settings_write(keys, request);
    return status;
}

int64_t settings_timeout_ms(const struct cli *cli)
{
    int64_t ms = 0;
    units_parse_duration(cli_value(cli, FLAG_TIMEOUT) ?: "0", &ms, &(struct error){0});
    return ms;
}

bool settings_are_raw(const struct cli *cli)
{
    return cli_value(cli, FLAG_RAW) || cli_value(cli, FLAG_SUFFIX);
}

bool settings_need_whole_reply(const struct cli *cli)
{
    const char *tool = cli_value(cli, FLAG_TOOL_CHOICE) ?: "none";
    return cli_value(cli, FLAG_SCHEMA) || cli_value(cli, FLAG_CHOICE) ||
           (strcmp(tool, "none") != 0 && strcmp(tool, "auto") != 0);
}

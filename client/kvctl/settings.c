#include "client/kvctl/settings.h"

#include "base/units.h"
#include "client/kvctl/input.h"

const struct flag settings_flags[N_FLAGS] = {
    [FLAG_MODEL] = {"model", 'm', "REF",
                    "a GGUF file, a model folder, or a name from `kvctl models`"},
    [FLAG_SYSTEM] = {"system", 's', "TEXT", "the system message"},
    [FLAG_FILE] = {"file", 'f', "FILE", "put a file before the prompt; repeatable"},
    [FLAG_MESSAGES] = {"messages", 0, "FILE", "the conversation so far, as a JSON array"},
    [FLAG_TOOLS] = {"tools", 0, "FILE", "tools for the template to offer, as a JSON array"},
    [FLAG_RAW] = {"raw", 0, NULL, "continue the text, without the chat template"},
    [FLAG_THINK] = {"think", 0, "on|off", "whether the model reasons first"},
    [FLAG_NO_STDIN] = {"no-stdin", 0, NULL, "do not read stdin"},
    [FLAG_SESSION] = {"session", 'S', "NAME", "make or continue this conversation"},
    [FLAG_CONTINUE] = {"continue", 'c', NULL, "continue the last conversation"},
    [FLAG_MAX_TOKENS] = {"max-tokens", 'n', "N", "the longest reply (the rest of the context)"},
    [FLAG_TEMPERATURE] = {"temperature", 't', "T", "0 is greedy (the model's own)"},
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
    [FLAG_PRIORITY] = {"priority", 0, "NAME", "interactive, normal or batch"},
    [FLAG_TIMEOUT] = {"timeout", 0, "DURATION", "give up after this long"},
    [FLAG_TRUNCATE] = {"truncate", 0, NULL, "cut a prompt that is too long"},
    [FLAG_NO_CACHE] = {"no-cache", 0, NULL, "neither use nor fill the prefix cache"},
    [FLAG_LOGPROBS] = {"logprobs", 0, NULL, "report each chosen token's log probability"},
    [FLAG_EXPLAIN] = {"explain", 0, NULL, "say what the cache gave, and why not more"},
    [FLAG_USAGE] = {"usage", 'u', NULL, "report token counts and speed on stderr"},
    [FLAG_NAME] = {"name", 0, "NAME", "the pin's name (one made from its content)"},
    [FLAG_TTL] = {"ttl", 0, "DURATION", "unpin it after this long (never)"},
    [FLAG_PUBLISH] = {"publish", 0, NULL, "make it a hit for every tenant; for administrators"},
};

/* Flags that become one key of the request. */
static const struct setting {
    size_t flag;
    const char *key;
    enum { ON, OFF, INTEGER, NUMBER, DURATION, PRIORITY, TEXT } kind;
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
    {FLAG_NAME, "name", .kind = TEXT},
    {FLAG_PUBLISH, "publish", .kind = ON},
    {FLAG_TTL, "ttl_ms", .kind = DURATION},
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
    case TEXT:
        kvc_request_add_string(request, setting->key, text);
        break;
    case PRIORITY:
        if ((r = units_parse_choice(text, priorities, error)) >= 0)
            kvc_request_add_string(request, setting->key, priorities[r]);
        break;
    }
    return r;
}

static int add_stops(const struct cli *cli, kvc_request *request)
{
    kvc_request_begin_array(request, "stop");
    for (const struct given *it = cli->given; it < cli->given + cli->n_given; it++) {
        if (it->flag != FLAG_STOP)
            continue;
        if (!*it->value)
            return cli_refuse(cli, FLAG_STOP, "it is empty");
        CLEANUP(buf_free) struct buf stop = {0};
        input_from_argument("--stop", it->value, &stop);
        kvc_request_add_text(request, NULL, stop.data, stop.size);
    }
    kvc_request_end(request);
    return 0;
}

int settings_add(const struct cli *cli, kvc_request *request)
{
    static const size_t chat_only[] = {FLAG_SYSTEM, FLAG_MESSAGES, FLAG_TOOLS,
                                       FLAG_THINK,  FLAG_SESSION,  FLAG_CONTINUE};
    for (size_t i = 0; i < ARRAY_SIZE(chat_only); i++)
        if (cli_value(cli, FLAG_RAW) && cli_value(cli, chat_only[i]))
            return cli_refuse(cli, chat_only[i], "it needs the chat template, which --raw skips");
    if (cli_value(cli, FLAG_SESSION) && cli_value(cli, FLAG_CONTINUE))
        return cli_refuse(cli, FLAG_CONTINUE, "--session already says which conversation");

    for (const struct setting *it = settings; it < settings + ARRAY_SIZE(settings); it++) {
        struct error error;
        const char *text = cli_value(cli, it->flag);
        if (text && add_setting(request, it, text, &error) < 0)
            return cli_refuse(cli, it->flag, error.message);
    }
    connect_add_model(request, cli_value(cli, FLAG_MODEL));
    int status = cli_value(cli, FLAG_STOP) ? add_stops(cli, request) : 0;
    return status ?: input_add_think(request, cli_value(cli, FLAG_THINK));
}

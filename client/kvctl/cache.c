/* kvctl cache: pinned prefixes, cache keys, and the pages that are cached. */
#include <inttypes.h>

#include "client/common/json.h"
#include "client/common/prompt.h"
#include "client/common/report.h"
#include "client/common/table.h"
#include "client/kvctl/commands.h"
#include "common/base/alloc.h"
#include "common/base/units.h"

/* Makes the call, and prints its result: as JSON, or else by `print`, if there is one. */
static int call(const struct cli *cli, kvc_request *request, int (*print)(const kvc_value *result))
{
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    int status = connect_call(cli, request, connect_show_progress, NULL, &done);
    if (status || cli->json)
        return status ?: json_print_event(done);
    return print ? print(kvc_event_value(done)) : 0;
}

/* Only the name goes to stdout, so that a script can pass it to `cache unpin`. */
static int print_pin(const kvc_value *pin)
{
    output_note("%s %" PRId64 " tokens, in %s", bool_of(pin, "published") ? "published" : "pinned",
                int_of(pin, "tokens"), units_size(int_of(pin, "bytes")).text);
    return output_string(string_of(pin, "name")) ?: output_string("\n");
}

static int pin_main(int argc, char **argv)
{
    static const struct usage usage = {
        "cache pin",
        NULL,
        "Holds the start of later prompts in the pool, and prints the pin's name.",
        settings_flags,
        N_FLAGS,
        .omitted = ~(PROMPT_FLAGS | PIN_FLAGS),
        .reads_text = true};
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("cache_pin");
    status = settings_add(&cli, request) ?: prompt_add_to_request(&cli, PROMPT_PREFIX, request);
    return status ?: call(&cli, request, print_pin);
}

static int unpin_main(int argc, char **argv)
{
    static const struct usage usage = {
        "cache unpin", "NAME...", .summary = "Removes pins, and the pages that only they held."};
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    status = cli.n_operands ? 0 : cli_require(&cli, "NAME");
    for (int i = 0; i < cli.n_operands && status != EXIT_NO_DAEMON; i++) {
        CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("cache_unpin");
        kvc_request_add_string(request, "name", cli.operands[i]);
        status = call(&cli, request, NULL) ?: status;
    }
    return status;
}

static const char *kind_of(const kvc_value *pin)
{
    if (bool_of(pin, "session"))
        return "session";
    return bool_of(pin, "published") ? "published" : "prefix";
}

static void add_expiring_row(struct table *table, const char *name, const char *kind,
                             const kvc_value *item)
{
    table_add(table, "%s", name);
    table_add(table, "%s", kind);
    table_add(table, "%" PRId64, int_of(item, "replies"));
    table_add(table, "%" PRId64, int_of(item, "pages"));
    table_add(table, "%s", units_size(int_of(item, "bytes")).text);
    table_add_time(table, int_of(item, "expires_ms"));
}

/* Formats the cache keys, and the pages that plain requests left on disk. */
static void format_expiring(const kvc_value *list, struct buf *out)
{
    CLEANUP(table_free)
    struct table table = {.headings = {"KEY", "KIND", ">REPLIES", ">PAGES", ">ON DISK", "EXPIRES"}};
    const kvc_value *keys = kvc_value_get(list, "keys"), *plain = kvc_value_get(list, "plain");
    for (size_t i = 0; i < kvc_value_size(keys); i++) {
        const kvc_value *key = kvc_value_at(keys, i);
        add_expiring_row(&table, *string_of(key, "name") ? string_of(key, "name") : "-",
                         bool_of(key, "in_memory") ? "key in memory" : "key", key);
    }
    if (int_of(plain, "pages"))
        add_expiring_row(&table, "-", "plain requests", plain);
    if (table.n_cells) {
        table_format(&table, out);
        buf_add_string(out, "\n");
    }
}

static int print_list(const kvc_value *list)
{
    CLEANUP(table_free)
    struct table table = {
        .headings = {"NAME", "KIND", ">TOKENS", ">SIZE", "RESIDENT", "EXPIRES", "MODEL"}};
    const kvc_value *pins = kvc_value_get(list, "pins");
    for (size_t i = 0; i < kvc_value_size(pins); i++) {
        const kvc_value *pin = kvc_value_at(pins, i);
        table_add(&table, "%s", string_of(pin, "name"));
        table_add(&table, "%s", kind_of(pin));
        table_add(&table, "%" PRId64, int_of(pin, "tokens"));
        table_add(&table, "%s", units_size(int_of(pin, "bytes")).text);
        table_add(&table, "%s", bool_of(pin, "resident") ? "yes" : "no");
        table_add_time(&table, int_of(pin, "expires_ms"));
        table_add(&table, "%s", string_of(pin, "model"));
    }
    CLEANUP(buf_free) struct buf totals = {0};
    buf_add_string(&totals, table.n_cells ? "\n" : "There are no pins.\n");
    format_expiring(list, &totals);
    buf_printf(&totals, "  pinned    %s of %s\n", units_size(int_of(list, "pin_bytes")).text,
               units_size(int_of(list, "pin_budget_bytes")).text);
    report_add_tiers(&totals, kvc_value_get(list, "tiers"));
    return (table.n_cells ? table_print(&table) : 0) ?: output_buf(&totals);
}

static int list_main(int argc, char **argv)
{
    static const struct usage usage = {
        "cache list", .summary = "Lists the pins, what will expire, and how full the tiers are."};
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("cache_list");
    return call(&cli, request, print_list);
}

static int print_cleared(const kvc_value *result)
{
    int64_t n = int_of(result, "pages");
    CLEANUP(freep) char *line = xasprintf("dropped %" PRId64 " page%s\n", n, plural(n));
    return output_string(line);
}

static int clear_main(int argc, char **argv)
{
    enum { ALL, KEY };
    static const struct flag flags[] = {
        [ALL] = {"all", 'a', NULL, "the pages of sessions too"},
        [KEY] = {"key", 0, "KEY", "only this cache key, with its replies and pages"},
    };
    static const struct usage usage = {
        "cache clear", NULL,
        "Drops cache keys, and cached pages from every tier. Pins and transcripts stay.", flags,
        .n_flags = ARRAY_SIZE(flags)};
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;
    if (cli_value(&cli, KEY) && cli_value(&cli, ALL))
        return cli_refuse(&cli, ALL, "--key already says what to drop");
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("cache_clear");
    if (cli_value(&cli, KEY))
        kvc_request_add_string(request, "cache_key", cli_value(&cli, KEY));
    else
        kvc_request_add_bool(request, "all", cli_value(&cli, ALL));
    return call(&cli, request, print_cleared);
}

int cache_main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"pin", "hold a system prompt or documents in the pool", pin_main},
        {"unpin", "let a pin go", unpin_main},
        {"list", "the pins, the cache keys and the tiers", list_main},
        {"clear", "drop cached pages and cache keys", clear_main},
    };
    return cli_dispatch("kvctl cache", commands, ARRAY_SIZE(commands), argc, argv);
}

/* kvctl session: named conversations. */
#include <inttypes.h>
#include <string.h>

#include "client/common/json.h"
#include "client/common/migration.h"
#include "client/common/table.h"
#include "client/kvctl/commands.h"
#include "client/kvctl/session/archive.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/units.h"

enum { CONTINUE, KV, OUTPUT, MODEL, N_FLAGS };

static const struct flag flags[] = {
    [CONTINUE] = {"continue", 'c', NULL, "the session that was last used, in place of NAME"},
    [KV] = {"kv", 0, NULL, "with its KV pages"},
    [OUTPUT] = {"output", 'o', "FILE", "write this file, and not stdout"},
    [MODEL] = {"model", 'm', "REF", "the session's model (the export's)"},
};

/* One run of one command. */
struct call {
    struct cli cli;
    const char *name; /* NULL for the session that was last used */
    const char *more; /* the operand after it */
    kvc_client *client;
    kvc_event *done;
};

static void call_free(struct call *call)
{
    cli_free(&call->cli);
    kvc_free(call->client);
    kvc_event_free(call->done);
}

/* Parses the operands, migrates private sessions, and runs `action`. -c replaces NAME. */
static int run(const struct usage *usage, int (*action)(struct call *call), int argc, char **argv)
{
    CLEANUP(call_free) struct call call = {0};
    int status = cli_parse(usage, argc, argv, &call.cli);
    if (status != CLI_CONTINUE)
        return status;
    char **operands = call.cli.operands;
    if (cli_value(&call.cli, CONTINUE)) {
        if (call.cli.n_operands == usage->max_operands)
            return cli_refuse(&call.cli, CONTINUE, "it takes the place of NAME");
    } else if (*operands) {
        call.name = *operands++;
    } else if (!(usage->omitted & FLAG(CONTINUE))) {
        return cli_require(&call.cli, "NAME, or -c,");
    }
    call.more = *operands;

    /* Every operand of rm is a session. List and import need none that exists. */
    bool takes_one = !(usage->omitted & FLAG(CONTINUE));
    const char *const *names = takes_one ? &call.name : (const char *const *)call.cli.operands;
    size_t n_names = takes_one ? 1 : usage->max_operands ? 0 : call.cli.n_operands;
    return migrate_sessions(&call.cli, 0, names, n_names) ?: action(&call);
}

/* "work: 3 turns, 120 tokens, pinned" */
static void describe(struct buf *out, const kvc_event *done)
{
    const kvc_value *summary = kvc_event_value(done);
    const char *name = string_of(summary, "name");
    int64_t n_turns = int_of(summary, "turns"), n_tokens = int_of(summary, "tokens");
    output_escape(out, name, strlen(name), OUTPUT_ONE_LINE);
    buf_printf(out, ": %" PRId64 " turn%s", n_turns, plural(n_turns));
    if (n_tokens)
        buf_printf(out, ", %" PRId64 " tokens", n_tokens);
    if (int_of(summary, "pages"))
        buf_printf(out, ", %" PRId64 " page%s", int_of(summary, "pages"),
                   plural(int_of(summary, "pages")));
    buf_add_string(out, bool_of(summary, "pinned") ? ", pinned\n" : "\n");
}

static int print_summary(const struct call *call)
{
    if (call->cli.json)
        return json_print_event(call->done);
    CLEANUP(buf_free) struct buf line = {0};
    describe(&line, call->done);
    return output_buf(&line);
}

static int report_result(const struct call *call, int result)
{
    return connect_report(call->client, result, call->done) ?: print_summary(call);
}

static int add_row(const kvc_value *summary, void *table)
{
    table_add(table, "%s", string_of(summary, "name"));
    table_add(table, "%" PRId64, int_of(summary, "turns"));
    table_add(table, "%" PRId64, int_of(summary, "tokens"));
    table_add(table, "%s", bool_of(summary, "pinned") ? "yes" : "no");
    table_add_time(table, int_of(summary, "used_ms"));
    table_add(table, "%s", string_of(summary, "model"));
    return 0;
}

static int list(struct call *call)
{
    CLEANUP(table_free)
    struct table table = {.headings = {"NAME", ">TURNS", ">TOKENS", "PINNED", "USED", "MODEL"}};
    CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
    struct json_object *sessions = json_object_new_array();
    json_object_object_add(json, "sessions", sessions);
    int status = connect_daemon(&call->cli, &call->client);
    if (status)
        return status;
    int r = call->cli.json ? kvc_session_list(call->client, json_collect, sessions, &call->done)
                           : kvc_session_list(call->client, add_row, &table, &call->done);
    if ((status = connect_report(call->client, r, call->done)) || call->cli.json)
        return status ?: json_print(json);
    if (table.n_cells == 0)
        return output_fail(0,
                           "there are no sessions; `kvctl gen -S NAME` or `kvctl chat` makes one");
    return table_print(&table);
}

/* Text is indented, so that it cannot be mistaken for another message's heading. */
static void add_indented(struct buf *out, const kvc_value *value)
{
    CLEANUP(buf_free) struct buf text = {0};
    CLEANUP(json_object_putp) struct json_object *json = json_from_value(value);
    if (kvc_value_string(value))
        output_escape(&text, kvc_value_string(value), kvc_value_size(value), OUTPUT_LINES);
    else
        json_append(&text, json, JSON_COMPACT);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
        buf_printf(out, "%s%s\n", *line ? "  " : "", line);
}

static int add_message(const kvc_value *message, void *out)
{
    const char *role = string_of(message, "role");
    for (size_t i = 0; i < kvc_value_size(message); i++) {
        const char *key = kvc_value_key_at(message, i);
        if (strcmp(key, "role") == 0 || kvc_value_type(kvc_value_at(message, i)) == KVC_NULL)
            continue;
        CLEANUP(freep)
        char *heading =
            strcmp(key, "content") == 0 ? xstrdup(role) : xasprintf("%s (%s)", role, key);
        buf_add_string(out, "\n");
        output_escape(out, heading, strlen(heading), OUTPUT_ONE_LINE);
        buf_add_string(out, ":\n");
        add_indented(out, kvc_value_at(message, i));
    }
    return 0;
}

static int show(struct call *call)
{
    CLEANUP(json_object_putp) struct json_object *messages = json_object_new_array();
    CLEANUP(buf_free) struct buf text = {0};
    int status = connect_daemon(&call->cli, &call->client);
    if (status)
        return status;
    int r = call->cli.json
                ? kvc_session_show(call->client, call->name, json_collect, messages, &call->done)
                : kvc_session_show(call->client, call->name, add_message, &text, &call->done);
    if (r < 0 || !call->cli.json)
        return report_result(call, r) ?: output_buf(&text);
    CLEANUP(json_object_putp) struct json_object *json = json_from_event(call->done);
    json_object_object_add(json, "messages", TAKE(messages));
    return json_print(json);
}

static int fork_session(struct call *call)
{
    if (!call->more)
        return cli_require(&call->cli, "TO, the name of the copy,");
    return connect_daemon(&call->cli, &call->client)
               ?: report_result(
                      call, kvc_session_fork(call->client, call->name, call->more, &call->done));
}

static int rewind_session(struct call *call)
{
    int64_t n = 1;
    struct error error;
    if (call->more && units_parse_integer(call->more, 1, INT32_MAX, &n, &error) < 0)
        return output_fail(EXIT_USAGE, "the number of turns: %s", error.message);
    return connect_daemon(&call->cli, &call->client)
               ?: report_result(call, kvc_session_rewind(call->client, call->name, n, &call->done));
}

/* Like rm(1), it goes on after a failure. */
static int remove_sessions(struct call *call)
{
    int status =
        call->name ? connect_daemon(&call->cli, &call->client) : cli_require(&call->cli, "NAME");
    if (status)
        return status;
    for (char **name = call->cli.operands; *name && status != EXIT_NO_DAEMON; name++) {
        kvc_event_free(TAKE(call->done));
        int r = kvc_session_remove(call->client, *name, &call->done);
        if (r < 0 || call->cli.json)
            status = report_result(call, r) ?: status;
    }
    return status;
}

static int pin(struct call *call)
{
    return connect_daemon(&call->cli, &call->client)
               ?: report_result(call, kvc_session_pin(call->client, call->name,
                                                      connect_show_progress, NULL, &call->done));
}

static int unpin(struct call *call)
{
    return connect_daemon(&call->cli, &call->client)
               ?: report_result(call, kvc_session_unpin(call->client, call->name, &call->done));
}

static int export(struct call *call)
{
    const char *path = cli_value(&call->cli, OUTPUT) ?: "-";
    int status =
        archive_export(&call->cli, call->name, cli_value(&call->cli, KV), path, &call->done);
    return status || strcmp(path, "-") == 0 ? status : print_summary(call);
}

static int import(struct call *call)
{
    const char *name = call->name, *path = call->more;
    if (name && !path && (strcmp(name, "-") == 0 || (file_exists(name) && !file_is_folder(name))))
        path = TAKE(name);
    if (!path && isatty(STDIN_FILENO))
        return name ? output_fail(EXIT_USAGE, "there is no file %s, and stdin is a terminal", name)
                    : cli_require(&call->cli, "FILE, or an export on stdin,");
    int status =
        archive_import(&call->cli, name, cli_value(&call->cli, MODEL), path ?: "-", &call->done);
    if (status && !path && name && strpbrk(name, "./"))
        output_note("there is no file %s, so that was taken as the session's name", name);
    int64_t n_refused = int_of(kvc_event_value(call->done), "pages_refused");
    if (n_refused)
        output_note(
            "%" PRId64
            " page%s will be recomputed: made by another release, model or settings, or damaged",
            n_refused, plural(n_refused));
    return status ?: print_summary(call);
}

/* Only import takes a model, and only import reads text. */
#define COMMAND(word, action, operands, max, taken, summary)                   \
    static int word##_main(int argc, char **argv)                              \
    {                                                                          \
        static const struct usage usage = {"session " #word,                   \
                                           operands,                           \
                                           summary,                            \
                                           flags,                              \
                                           N_FLAGS,                            \
                                           ~(uint64_t)(taken),                 \
                                           .max_operands = (max),              \
                                           .reads_text = (taken)&FLAG(MODEL)}; \
        return run(&usage, action, argc, argv);                                \
    }

COMMAND(list, list, NULL, 0, 0, "Lists the sessions, most recently used first.")
COMMAND(show, show, "NAME", 1, FLAG(CONTINUE), "Prints a session's messages.")
COMMAND(fork, fork_session, "NAME TO", 2, FLAG(CONTINUE), "Copies a session. The two share pages.")
COMMAND(rewind, rewind_session, "NAME [TURNS]", 2, FLAG(CONTINUE),
        "Drops the last turn, or several.")
COMMAND(rm, remove_sessions, "NAME...", 0, 0, "Removes sessions, and their own pages.")
COMMAND(pin, pin, "NAME", 1, FLAG(CONTINUE), "Holds a session's pages in the pool.")
COMMAND(unpin, unpin, "NAME", 1, FLAG(CONTINUE), "Lets a session's pages leave the pool again.")
COMMAND(export, export, "NAME", 1, FLAG(CONTINUE) | FLAG(KV) | FLAG(OUTPUT),
        "Prints a session as JSON.")
COMMAND(import, import, "[NAME] [FILE]", 2, FLAG(MODEL),
        "Makes a session from an export, a saved request or an array of messages.")

int session_main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"list", "the sessions", list_main},
        {"show", "the messages of one", show_main},
        {"fork", "copy one under a new name", fork_main},
        {"rewind", "drop its last turns", rewind_main},
        {"rm", "remove some", rm_main},
        {"pin", "hold its pages in the pool", pin_main},
        {"unpin", "let them go", unpin_main},
        {"export", "write it as JSON", export_main},
        {"import", "make one from JSON", import_main},
    };
    return cli_dispatch("kvctl session", commands, ARRAY_SIZE(commands), argc, argv);
}

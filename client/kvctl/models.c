/* kvctl models: those in the Hugging Face cache, and those that a running daemon has loaded. */
#include <string.h>

#include "base/file.h"
#include "base/hub.h"
#include "base/units.h"
#include "client/kvctl/commands.h"
#include "client/kvctl/connect.h"
#include "client/kvctl/json.h"
#include "wire/address.h"

static const struct usage usage = {
    "models", .summary = "Lists the models that have been pulled or are loaded. Starts no daemon."};

static struct json_object *add_row(struct json_object *rows, const char *name, const char *folder,
                                   const char *architecture, uint64_t size_bytes)
{
    struct json_object *row = json_object_new_object();
    json_object_object_add(row, "name", json_object_new_string(name));
    json_object_object_add(row, "folder", json_object_new_string(folder));
    json_object_object_add(row, "architecture", json_object_new_string(architecture));
    json_object_object_add(row, "size_bytes", json_object_new_uint64(size_bytes));
    json_object_object_add(row, "loaded", json_object_new_boolean(false));
    json_object_array_add(rows, row);
    return row;
}

static void add_loaded(struct json_object *rows, const kvc_value *model)
{
    struct json_object *row = NULL;
    for (size_t i = 0; !row && i < json_length(rows); i++)
        if (strcmp(json_get_string(json_object_array_get_idx(rows, i), "folder"),
                   string_of(model, "folder")) == 0)
            row = json_object_array_get_idx(rows, i);
    row = row
              ?: add_row(rows, string_of(model, "name"), string_of(model, "folder"),
                         string_of(model, "architecture"),
                         kvc_value_int(kvc_value_get(model, "weight_bytes")));
    json_object_object_add(row, "loaded", json_object_new_boolean(true));
}

/* Without a daemon nothing is loaded, which is an answer too, unless its socket was named. */
static int ask_daemon(const struct cli *cli, struct json_object *rows)
{
    CLEANUP(kvc_freep) kvc_client *client = kvc_new();
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("status");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    if (kvc_connect(client, cli->socket) < 0 || kvc_call(client, request, NULL, NULL, &done) < 0)
        return cli->socket || file_env(ADDRESS_VARIABLE)
                   ? output_fail(EXIT_NO_DAEMON, "%s", kvc_error(client))
                   : 0;
    const kvc_value *models = event_get(done, "models");
    for (size_t i = 0; i < kvc_value_size(models); i++)
        add_loaded(rows, kvc_value_at(models, i));
    return 0;
}

static int print_table(struct json_object *rows)
{
    if (json_length(rows) == 0)
        return output_fail(0, "there are no models; `kvctl pull` gets " DEFAULT_MODEL);
    int width = 0;
    for (size_t i = 0; i < json_length(rows); i++)
        width =
            MAX(width, (int)strlen(json_get_string(json_object_array_get_idx(rows, i), "name")));
    CLEANUP(buf_free) struct buf out = {0};
    for (size_t i = 0; i < json_length(rows); i++) {
        struct json_object *row = json_object_array_get_idx(rows, i);
        buf_printf(&out, "%-*s  %-8s %9s%s\n", width, json_get_string(row, "name"),
                   json_get_string(row, "architecture"),
                   units_size(json_object_get_uint64(json_get(row, "size_bytes"))).text,
                   json_get_bool(row, "loaded", false) ? "  loaded" : "");
    }
    return output_buf(&out);
}

int models_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    if (status != CLI_CONTINUE)
        return status;

    CLEANUP(hub_models_free) struct hub_models cached = {0};
    struct error error;
    if (hub_list(&cached, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s", error.message);
    CLEANUP(json_object_putp) struct json_object *report = json_object_new_object();
    struct json_object *rows = json_object_new_array();
    json_object_object_add(report, "models", rows);
    for (const struct hub_model *it = cached.models; it < cached.models + cached.n; it++)
        add_row(rows, it->id, it->folder, it->type, it->size_bytes);
    if ((status = ask_daemon(&cli, rows)))
        return status;
    return cli.json ? json_print(report) : print_table(rows);
}

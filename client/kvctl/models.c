/* kvctl models: lists a shared daemon's models, or else the local and the loaded ones. */
#include <string.h>

#include "client/common/connect.h"
#include "client/common/json.h"
#include "client/kvctl/commands.h"
#include "common/base/units.h"
#include "common/catalog/catalog.h"
#include "common/catalog/ollama.h"

static const struct usage usage = {
    "models", .summary = "Lists the models that can be used. Starts no private daemon."};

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

/* One file may have several names, but each name of Ollama's is a model of its own. */
static bool is_row_of(const struct json_object *row, const kvc_value *model)
{
    const char *manifest = kvc_value_string(kvc_value_get(model, "manifest"));
    CLEANUP(freep) char *own = NULL;
    if (strcmp(json_get_string(row, "folder"), string_of(model, "folder")) != 0)
        return false;
    return !manifest ||
           (ollama_find_manifest(json_get_string(row, "name"), &own, &(struct error){0}) == 0 &&
            strcmp(own, manifest) == 0);
}

static void add_loaded(struct json_object *rows, const kvc_value *model)
{
    struct json_object *row = NULL;
    for (size_t i = 0; i < json_length(rows); i++) {
        struct json_object *it = json_object_array_get_idx(rows, i);
        if (is_row_of(it, model))
            json_object_object_add(row = it, "loaded", json_object_new_boolean(true));
    }
    row = row
              ?: add_row(rows, string_of(model, "name"), string_of(model, "folder"),
                         string_of(model, "architecture"), int_of(model, "weight_bytes"));
    json_object_object_add(row, "loaded", json_object_new_boolean(true));
}

static void warn(const char *message)
{
    output_note("warning: %s", message);
}

static int add_cached(struct json_object *rows, const kvc_value *loaded)
{
    CLEANUP(hub_models_free) struct hub_models cached = {0};
    struct error error;
    if (catalog_list(&cached, warn, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s", error.message);
    for (const struct hub_model *it = cached.models; it < cached.models + cached.n; it++)
        add_row(rows, it->id, it->folder, it->type, it->size_bytes);
    for (size_t i = 0; i < kvc_value_size(loaded); i++)
        add_loaded(rows, kvc_value_at(loaded, i));
    return 0;
}

/* `plan` sizes a model without loading it. A model that cannot be planned is left out. */
static void add_available(struct json_object *rows, kvc_client *client, const char *name,
                          const kvc_value *loaded)
{
    for (size_t i = 0; i < kvc_value_size(loaded); i++) {
        if (strcmp(string_of(kvc_value_at(loaded, i), "name"), name) == 0) {
            add_loaded(rows, kvc_value_at(loaded, i));
            return;
        }
    }
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    int r = connect_plan(client, name, &done);
    if (connect_report(client, r, done) == 0)
        add_row(rows, name, "", "", kvc_value_int(event_get(done, "weight_bytes")));
}

/* No daemon just means that nothing is loaded, unless a socket is named or a service installed. */
static int add_rows(const struct cli *cli, struct json_object *rows)
{
    CLEANUP(kvc_freep) kvc_client *client = kvc_new();
    CLEANUP(kvc_request_freep) kvc_request *request = kvc_request_new("status");
    CLEANUP(kvc_event_freep) kvc_event *done = NULL;
    if ((kvc_connect(client, cli->socket) < 0 ||
         kvc_call(client, request, NULL, NULL, &done) < 0) &&
        (connect_named(cli) || connect_has_service()))
        return output_fail(EXIT_NO_DAEMON, "%s", kvc_error(client));

    const kvc_value *loaded = event_get(done, "models"), *available = event_get(done, "available");
    if (!bool_of(kvc_greeting(client), "shared")) {
        int status = add_cached(rows, loaded);
        if (!status && json_length(rows) == 0 && !cli->json)
            output_note("there are no models; `kvctl pull` gets " DEFAULT_MODEL);
        return status;
    }
    for (size_t i = 0; i < kvc_value_size(available); i++)
        add_available(rows, client, kvc_value_string(kvc_value_at(available, i)) ?: "", loaded);
    return 0;
}

static int column_width(struct json_object *rows, const char *key)
{
    int width = 0;
    for (size_t i = 0; i < json_length(rows); i++)
        width = MAX(width, (int)strlen(json_get_string(json_object_array_get_idx(rows, i), key)));
    return width;
}

static int print_table(struct json_object *rows)
{
    int name_width = column_width(rows, "name");
    int architecture_width = MAX(column_width(rows, "architecture"), 8);
    CLEANUP(buf_free) struct buf out = {0};
    for (size_t i = 0; i < json_length(rows); i++) {
        struct json_object *row = json_object_array_get_idx(rows, i);
        buf_printf(&out, "%-*s  %-*s %9s%s\n", name_width, json_get_string(row, "name"),
                   architecture_width, json_get_string(row, "architecture"),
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

    CLEANUP(json_object_putp) struct json_object *report = json_object_new_object();
    struct json_object *rows = json_object_new_array();
    json_object_object_add(report, "models", rows);
    if ((status = add_rows(&cli, rows)))
        return status;
    return cli.json ? json_print(report) : print_table(rows);
}

#include "client/kvctl/input.h"

#include <errno.h>
#include <string.h>

#include "base/encoding.h"
#include "base/file.h"
#include "base/units.h"

/* Room for the longest text as UTF-32. */
enum { INPUT_MAX = 4 * INPUT_TEXT_MAX };

const char *input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "stdin" : path;
}

void input_warn(const char *name, size_t offset)
{
    output_note("warning: %s is not valid UTF-8 at byte %zu; such bytes are read as Windows-1252",
                name, offset);
}

static void convert(const char *name, struct buf *text)
{
    ssize_t offset = encoding_to_utf8(text);
    if (offset >= 0)
        input_warn(name, offset);
}

int input_read(const char *path, struct buf *out)
{
    struct error error;
    int r = strcmp(path, "-") == 0 ? file_read_fd(STDIN_FILENO, "stdin", INPUT_MAX, out, &error)
                                   : file_read(path, INPUT_MAX, out, &error);
    if (r < 0 && r != -EFBIG)
        return output_fail(EXIT_FAILURE, "%s", error.message);
    convert(input_name(path), out);
    if (r < 0 || out->size > INPUT_TEXT_MAX)
        return output_fail(EXIT_FAILURE, "%s is over the limit of %d bytes", input_name(path),
                           INPUT_TEXT_MAX);
    return 0;
}

void input_from_argument(const char *name, const char *text, struct buf *out)
{
    buf_add_string(out, text);
    convert(name, out);
}

static int read_json(const char *path, struct json_object **out)
{
    CLEANUP(buf_free) struct buf text = {0};
    struct error error;
    int status = input_read(path, &text);
    if (!status && json_parse(buf_string(&text), text.size, out, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s: %s", input_name(path), error.message);
    return status;
}

/* Borrowed from `json`. */
static struct json_object *find_array(struct json_object *json, const char *key, const char *path)
{
    struct json_object *array = json_get(json, key) ?: json;
    if (json_object_is_type(array, json_type_array))
        return array;
    output_note("%s does not hold a JSON array of %s", input_name(path), key);
    return NULL;
}

int input_read_chat(kvc_request *request, const char *messages_path, const char *tools_path,
                    struct json_object **messages)
{
    CLEANUP(json_object_putp) struct json_object *saved = NULL;
    CLEANUP(json_object_putp) struct json_object *own_tools = NULL;
    int status;
    if ((messages_path && (status = read_json(messages_path, &saved))) ||
        (tools_path && (status = read_json(tools_path, &own_tools))))
        return status;
    struct json_object *tools = json_get(saved, "tools");
    if ((tools_path && !(tools = find_array(own_tools, "tools", tools_path))) ||
        (messages_path &&
         !(*messages = json_object_get(find_array(saved, "messages", messages_path)))))
        return EXIT_FAILURE;
    json_add_to_request(request, "tools", tools);
    return 0;
}

int input_add_think(kvc_request *request, const char *value)
{
    if (!value)
        return 0;
    struct error error;
    int on = units_parse_choice(value, (const char *const[]){"off", "on", NULL}, &error);
    if (on < 0)
        return output_fail(EXIT_USAGE, "--think: %s", error.message);
    kvc_request_add_bool(request, "think", on);
    return 0;
}

#include "client/kvctl/input.h"

#include <string.h>

#include "base/encoding.h"
#include "base/file.h"
#include "base/units.h"

/* More than any request can carry, even as UTF-16. */
enum { INPUT_MAX = 64 << 20 };

static const char *name_of(const char *path)
{
    return strcmp(path, "-") == 0 ? "stdin" : path;
}

static void convert(const char *name, struct buf *text)
{
    ssize_t offset = encoding_to_utf8(text);
    if (offset >= 0)
        output_note("warning: %s is not valid UTF-8 at byte %zd; such bytes are read as Latin-1",
                    name, offset);
}

int input_read(const char *path, struct buf *out)
{
    struct error error;
    int r = strcmp(path, "-") == 0 ? file_read_fd(STDIN_FILENO, "stdin", INPUT_MAX, out, &error)
                                   : file_read(path, INPUT_MAX, out, &error);
    if (r < 0)
        return output_fail(EXIT_FAILURE, "%s", error.message);
    convert(name_of(path), out);
    return 0;
}

void input_from_argument(const char *name, const char *text, struct buf *out)
{
    buf_add_string(out, text);
    convert(name, out);
}

int input_read_array(const char *path, const char *key, struct json_object **out)
{
    CLEANUP(buf_free) struct buf text = {0};
    int status = input_read(path, &text);
    if (status)
        return status;
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    struct error error;
    if (json_parse(buf_string(&text), text.size, &json, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s: %s", name_of(path), error.message);
    struct json_object *array = json_get(json, key) ?: json;
    if (!json_object_is_type(array, json_type_array))
        return output_fail(EXIT_FAILURE, "%s does not hold a JSON array of %s", name_of(path), key);
    *out = json_object_get(array);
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

int input_add_tools(kvc_request *request, const char *path)
{
    CLEANUP(json_object_putp) struct json_object *tools = NULL;
    int status = path ? input_read_array(path, "tools", &tools) : 0;
    if (tools)
        json_add_to_request(request, "tools", tools);
    return status;
}

#include "client/kvctl/input.h"

#include <errno.h>
#include <string.h>

#include "base/encoding.h"
#include "base/file.h"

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

int input_read_json(const char *path, struct buf *text, struct json_object **out)
{
    struct error error;
    int status = input_read(path, text);
    if (!status && json_parse(buf_string(text), text->size, out, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s: %s", input_name(path), error.message);
    return status;
}

/* The file's array, or its member `key`. If it is an object with `tools`, those are given too. */
static int read_array(const char *path, const char *key, struct json_object **out,
                      struct json_object **tools)
{
    CLEANUP(buf_free) struct buf text = {0};
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    int status = input_read_json(path, &text, &json);
    if (status)
        return status;
    *out = json_object_get(json_get(json, key) ?: json);
    if (tools)
        *tools = json_object_get(json_get(json, "tools"));
    if (json_object_is_type(*out, json_type_array))
        return 0;
    return output_fail(EXIT_FAILURE, "%s does not hold a JSON array of %s", input_name(path), key);
}

int input_read_chat(const char *messages_path, const char *tools_path,
                    struct json_object **messages, struct json_object **tools)
{
    int status = 0;
    if (messages_path)
        status = read_array(messages_path, "messages", messages, tools_path ? NULL : tools);
    return status || !tools_path ? status : read_array(tools_path, "tools", tools, NULL);
}

#include "client/common/input.h"

#include <string.h>

#include "client/common/text_stream.h"
#include "common/base/utf8.h"

/* A saved run of bench may be longer than any prompt. */
enum { JSON_TEXT_MAX = 256 << 20 };

const char *input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "stdin" : path;
}

static int read_up_to(const struct cli *cli, const char *path, size_t limit, struct buf *out)
{
    CLEANUP(text_stream_close) struct text_stream stream;
    text_stream_open(cli, path, &stream);
    buf_add_string(out, "");
    for (; out->size <= limit && text_stream_fill(&stream); stream.at = stream.text.size)
        buf_add(out, stream.text.data, stream.text.size);
    if (out->size > limit)
        return output_fail(EXIT_FAILURE, "%s is over the limit of %zu bytes", stream.name, limit);
    return stream.status;
}

int input_read(const struct cli *cli, const char *path, struct buf *out)
{
    return read_up_to(cli, path, INPUT_TEXT_MAX, out);
}

int input_from_argument(const char *name, const char *text, struct buf *out)
{
    size_t n_valid = utf8_valid_prefix(text, strlen(text));
    if (text[n_valid])
        return output_fail(EXIT_USAGE,
                           "%s is not valid UTF-8 at byte %zu; convert it with iconv, since "
                           "--encoding is only for stdin and files",
                           name, n_valid);
    buf_add_string(out, text);
    return 0;
}

int input_read_json(const struct cli *cli, const char *path, struct buf *text,
                    struct json_object **out)
{
    struct error error;
    int status = read_up_to(cli, path, JSON_TEXT_MAX, text);
    if (!status && json_parse(buf_string(text), text->size, out, &error) < 0)
        return output_fail(EXIT_FAILURE, "%s: %s", input_name(path), error.message);
    return status;
}

/* Reads a top-level array, or the object's member `key`. Also sets *tools, unless NULL. */
static int read_array(const struct cli *cli, const char *path, const char *key,
                      struct json_object **out, struct json_object **tools)
{
    CLEANUP(buf_free) struct buf text = {0};
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    int status = input_read_json(cli, path, &text, &json);
    if (status)
        return status;
    *out = json_object_get(json_get(json, key) ?: json);
    if (tools)
        *tools = json_object_get(json_get(json, "tools"));
    if (json_object_is_type(*out, json_type_array))
        return 0;
    return output_fail(EXIT_FAILURE, "%s does not hold a JSON array of %s", input_name(path), key);
}

int input_read_chat(const struct cli *cli, const char *messages_path, const char *tools_path,
                    struct json_object **messages, struct json_object **tools)
{
    int status = 0;
    if (messages_path)
        status = read_array(cli, messages_path, "messages", messages, tools_path ? NULL : tools);
    return status || !tools_path ? status : read_array(cli, tools_path, "tools", tools, NULL);
}

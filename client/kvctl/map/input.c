#include "client/kvctl/map/input.h"

#include <errno.h>
#include <string.h>

#include "client/common/input.h"

/* A probe that times out in the queue has passed validation, which is all that it tests. */
enum { PROBE_MS = 500 };

int map_input_open(const struct cli *cli, struct map_input *out)
{
    if (prompt_stdin_flag(cli) < N_FLAGS)
        return cli_refuse(cli, prompt_stdin_flag(cli), "stdin has the lines, so name a file");
    int status;
    if ((status = settings_read(cli, &out->keys)) ||
        (status = prompt_read(cli, PROMPT_INSTRUCTION, &out->instruction)))
        return status;
    if (!json_get(out->keys, "priority"))
        json_object_object_add(out->keys, "priority", json_object_new_string("batch"));
    out->timeout_ms = json_object_get_int64(json_get(out->keys, "timeout_ms"));
    json_object_object_del(out->keys, "timeout_ms");
    out->end_with_nul = cli_value(cli, FLAG_NULL);
    out->is_jsonl = cli_value(cli, FLAG_JSONL);
    status = text_stream_open(cli, "-", &out->stream);
    out->stream.skips_invalid = true;
    return status;
}

void map_input_close(struct map_input *input)
{
    prompt_free(&input->instruction);
    json_object_put(input->keys);
    text_stream_close(&input->stream);
    buf_free(&input->partial);
}

static struct json_object *copy_of(struct json_object *object)
{
    struct json_object *copy = json_object_new_object();
    json_object_object_foreach (object, key, value)
        json_object_object_add(copy, key, json_object_get(value));
    return copy;
}

static bool is_blank(const struct buf *text)
{
    return strspn(buf_string(text), " \t\r\n") == text->size;
}

static bool read_string(struct json_object *string, struct buf *out)
{
    if (!json_object_is_type(string, json_type_string))
        return false;
    buf_add(out, json_object_get_string(string), json_object_get_string_len(string));
    return true;
}

/* Prepends the instruction to the first user message that has text. */
static int prepend_instruction(const struct buf *instruction, struct json_object *messages,
                               struct error *error)
{
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        CLEANUP(buf_free) struct buf content = {0};
        CLEANUP(buf_free) struct buf whole = {0};
        if (strcmp(json_get_string(message, "role") ?: "", "user") != 0)
            continue;
        struct json_object *parts = json_get(message, "content");
        struct json_object *holder =
            json_length(parts) ? json_object_array_get_idx(parts, 0) : message;
        const char *key = json_length(parts) ? "text" : "content";
        if (!read_string(json_get(holder, key), &content))
            continue;
        prompt_add_part(&whole, instruction);
        prompt_add_part(&whole, &content);
        json_object_object_add(holder, key, json_from_buf(&whole));
        return 0;
    }
    return error_set(error, EINVAL, "no message is a text of the user's, for PROMPT to go before");
}

static void override_keys(struct line *line, struct json_object *record)
{
    static const char *const own[] = {"max_tokens", "temperature", "seed",
                                      "stop",       "schema",      "choice"};
    for (size_t i = 0; i < ARRAY_SIZE(own); i++) {
        struct json_object *value = json_get(record, own[i]);
        if (!value)
            continue;
        struct json_object *keys = copy_of(line->keys);
        if (strcmp(own[i], "schema") == 0 || strcmp(own[i], "choice") == 0)
            json_object_object_del(keys, strcmp(own[i], "schema") == 0 ? "choice" : "schema");
        json_object_object_add(keys, own[i], json_object_get(value));
        json_object_put(line->keys);
        line->keys = keys;
    }
}

/* Parses the line as a --jsonl record, and replaces its text with the record's prompt. */
static int read_record(const struct prompt *instruction, struct line *line, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *record = NULL;
    int r = json_parse(line->text.data, line->text.size, &record, error);
    buf_free(&line->text);
    if (r < 0)
        return error_wrap(error, r, "within its record");
    if (!json_is_exact(json_get(record, "id")))
        return error_set(error, EINVAL, "its id does not fit 64 bits; give that as a string");
    line->record_id = json_object_get(json_get(record, "id"));
    override_keys(line, record);

    struct json_object *messages = json_get(record, "messages") ?: record;
    if (!json_length(messages)) {
        if (read_string(json_get(record, "prompt") ?: json_get(record, "text") ?: record, &line->text))
            return 0;
        return error_set(error, EINVAL,
                         "a record is a string, an array of messages, or an object that has one "
                         "as `prompt`, `text` or `messages`");
    }
    if (json_get(record, "prompt"))
        return error_set(error, EINVAL, "a record has `prompt` or `messages`, but not both");
    if (instruction->is_raw)
        return error_set(error, EINVAL, "messages need the chat template, which --raw skips");
    line->messages = json_object_get(messages);
    return instruction->text.size ? prepend_instruction(&instruction->text, messages, error) : 0;
}

static struct line *finish_line(struct map_input *input)
{
    struct line *line = line_new(++input->n_lines);
    struct buf *text = &line->text;
    *text = input->partial;
    input->partial = (struct buf){0};
    line->held_bytes = text->size;
    line->keys = json_object_get(input->keys);

    struct error error;
    if (input->stream.has_skipped) {
        line_fail(line, "bad_request", input->stream.invalid.message);
    } else if (input->is_too_long) {
        error_format(&error, "it is over the limit of %d bytes", INPUT_TEXT_MAX);
        line_fail(line, "too_long", error.message);
    } else if (input->is_jsonl && !is_blank(text) &&
               read_record(&input->instruction, line, &error) < 0) {
        line_fail(line, "bad_request", error.message);
    }
    input->is_too_long = input->stream.has_skipped = false;
    line->is_finished |= is_blank(text) && !line->messages;
    return line;
}

struct line *map_input_next(struct map_input *input)
{
    struct text_stream *stream = &input->stream;
    while (text_stream_has_text(stream)) {
        bool has_ended = text_stream_take(stream, input->end_with_nul, &input->partial);
        input->is_too_long |= input->partial.size > INPUT_TEXT_MAX;
        if (input->is_too_long)
            buf_free(&input->partial);
        if (has_ended)
            return finish_line(input);
    }
    bool has_begun = input->partial.size || input->is_too_long || stream->has_skipped;
    if (stream->at_end && !stream->status && has_begun)
        return finish_line(input);
    input->is_exhausted = stream->at_end;
    return NULL;
}

kvc_request *map_input_request(const struct map_input *input, const struct line *line)
{
    CLEANUP(buf_free) struct buf text = {0};
    if (!line->messages) {
        prompt_add_part(&text, &input->instruction.text);
        prompt_add_part(&text, &line->text);
    }
    kvc_request *request = kvc_request_new("generate");
    settings_write(line->keys, request);
    prompt_write(&input->instruction, line->messages, &text, request);
    return request;
}

kvc_request *map_input_probe(const struct map_input *input)
{
    CLEANUP(line_freep) struct line *line = line_new(0);
    buf_add_string(&line->text, ".");
    line->keys = copy_of(input->keys);
    json_object_object_add(line->keys, "max_tokens", json_object_new_int(1));
    json_object_object_add(line->keys, "priority", json_object_new_string("interactive"));
    json_object_object_add(line->keys, "timeout_ms", json_object_new_int(PROBE_MS));
    return map_input_request(input, line);
}

#include "client/kvctl/map/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/common/report.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/utf8.h"

void map_output_free(struct map_output *output)
{
    free(output->warning);
}

static void count_usage(struct map_output *output, const struct line *line)
{
    const kvc_value *usage = event_get(line->done, "usage");
    output->n_prompt_tokens += int_of(usage, "prompt_tokens");
    output->n_cached_tokens += int_of(usage, "cached_tokens");
    output->n_output_tokens += int_of(usage, "output_tokens");
    if (int_of(usage, "truncated_tokens") && output->n_cut_prompts++ == 0)
        output_note("line %" PRId64 ": the prompt was cut by %" PRId64 " tokens", line->number,
                    int_of(usage, "truncated_tokens"));
}

/* Fails a line that timed out or is incomplete. Notes that could repeat are printed once. */
static void check_result(struct map_output *output, struct line *line)
{
    const kvc_value *result = kvc_event_value(line->done);
    const char *warning = string_of(result, "warning"), *finish = string_of(result, "finish");
    if (*warning && strcmp(warning, output->warning ?: "") != 0) {
        output_note("warning: %s", warning);
        free(output->warning);
        output->warning = xstrdup(warning);
    }
    count_usage(output, line);

    struct error cause;
    if (line->is_cancelled && strcmp(finish, "cancelled") == 0) {
        error_format(&cause, "timed out after %s", cli_value(output->cli, FLAG_TIMEOUT));
        line_fail(line, "timeout", cause.message);
    } else if (strcmp(finish, "length") == 0) {
        int64_t max_tokens = json_object_get_int64(json_get(line->keys, "max_tokens"));
        if (report_length_limit(result, max_tokens, &cause) || json_get(line->keys, "schema") ||
            json_get(line->keys, "choice"))
            line_fail(line, finish, cause.message);
        else if (output->n_cut_replies++ == 0)
            output_note("line %" PRId64 ": %s", line->number, cause.message);
    }
}

static void format_json(const struct line *line, struct buf *out)
{
    CLEANUP(json_object_putp)
    struct json_object *json = line->done ? json_from_event(line->done) : json_object_new_object();
    json_object_object_add(json, "line", json_object_new_int64(line->number));
    if (line->record_id)
        json_object_object_add(json, "id", json_object_get(line->record_id));
    if (!line->done && !line->failure)
        json_object_object_add(json, "text", json_object_new_string(""));
    if (line->done && line->failure)
        json_object_object_add(json, "finish", json_object_new_string(line->code));
    if (line->failure) {
        struct json_object *error = json_object_new_object();
        json_object_object_add(error, "code", json_object_new_string(line->code));
        json_object_object_add(error, "message", json_object_new_string(line->failure));
        json_object_object_add(json, "error", error);
    }
    json_append(out, json, JSON_COMPACT);
}

/* Escapes text so that printf's %b restores it. */
static void escape(const char *text, size_t size, struct buf *out)
{
    static const char named[] = "\\\t\n\r", names[] = "\\tnr";
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = text[i];
        if (byte && strchr(named, byte))
            buf_printf(out, "\\%c", names[strchr(named, byte) - named]);
        else if (byte < ' ' || byte == 0x7f)
            buf_printf(out, "\\x%02x", byte);
        else
            buf_add(out, &byte, 1);
    }
}

static void replace_nuls(const char *text, size_t size, struct buf *out)
{
    for (const char *part = text; part <= text + size; part += strlen(part) + 1)
        buf_printf(out, "%s%s", part > text ? UTF8_REPLACEMENT : "", part);
}

static void format_text(const struct map_output *output, const struct line *line, struct buf *out)
{
    const char *text = string_of(kvc_event_value(line->done), "text");
    size_t size = kvc_value_size(event_get(line->done, "text"));
    CLEANUP(buf_free) struct buf plain = {0};
    if (cli_value(output->cli, FLAG_NULL))
        replace_nuls(text, size, &plain);
    else if (json_get(line->keys, "schema"))
        buf_add(&plain, text, size); /* JSON, and on one line already */
    else
        escape(text, size, &plain);
    if (output->on_terminal)
        output_escape(out, plain.data, plain.size, OUTPUT_LINES);
    else
        buf_add(out, plain.data, plain.size);
}

int map_output_write(struct map_output *output, struct line *line)
{
    if (line->done)
        check_result(output, line);
    if (line->failure)
        output_note("line %" PRId64 ": %s", line->number, line->failure);
    output->n_lines++;
    output->n_failed += line->failure != NULL;

    CLEANUP(buf_free) struct buf text = {0};
    if (output->cli->json && (line->done || line->failure || line->record_id))
        format_json(line, &text);
    else if (line->done && !line->failure)
        format_text(output, line, &text);
    buf_add(&text, cli_value(output->cli, FLAG_NULL) && !output->cli->json ? "" : "\n", 1);
    return output_buf(&text);
}

static double lines_a_second(const struct map_output *output)
{
    return (double)output->n_lines * NS_PER_S / (double)(clock_ns() - output->start_ns);
}

void map_output_show_progress(const struct map_output *output, int64_t total)
{
    CLEANUP(buf_free) struct buf text = {0};
    buf_printf(&text, "%" PRId64, output->n_lines);
    if (total)
        buf_printf(&text, " of %" PRId64, total);
    buf_printf(&text, " line%s done", plural(total ?: output->n_lines));
    if (output->n_failed)
        buf_printf(&text, ", %" PRId64 " failed", output->n_failed);
    if (output->n_lines)
        buf_printf(&text, ", %.1f a second", lines_a_second(output));
    output_progress("%s", text.data);
}

int map_output_finish(const struct map_output *output)
{
    output_end_progress();
    if (cli_value(output->cli, FLAG_USAGE))
        fprintf(stderr,
                "%" PRId64 " line%s, %.1f a second; %" PRId64 " tokens in (%" PRId64
                " cached), %" PRId64 " out\n",
                output->n_lines, plural(output->n_lines), lines_a_second(output),
                output->n_prompt_tokens, output->n_cached_tokens, output->n_output_tokens);
    if (output->n_cut_prompts > 1)
        output_note("%" PRId64 " prompts in all were cut", output->n_cut_prompts);
    if (output->n_cut_replies > 1)
        output_note("%" PRId64 " replies in all were cut off", output->n_cut_replies);
    if (!output->n_failed)
        return 0;
    return output_fail(EXIT_FAILURE, "%" PRId64 " of %" PRId64 " line%s failed", output->n_failed,
                       output->n_lines, plural(output->n_lines));
}

#include "libkv/chat/tool_grammar.h"

#include <string.h>

#include "common/base/alloc.h"
#include "libkv/chat/formats/call_grammar.h"
#include "libkv/chat/formats/tools.h"

/* Without a limit, a small model may repeat one call until the context is full. */
enum { CALLS_MAX = 32 };

int32_t tool_grammar_add(struct grammar *grammar, const struct tool_grammar_spec *spec,
                         struct error *error)
{
    CLEANUP(json_object_putp)
    struct json_object *no_parameters = json_literal("{\"properties\": {}}");
    CLEANUP(freep)
    struct callable *callables = xcalloc(json_length(spec->tools), sizeof *callables);
    size_t n = 0;
    for (size_t i = 0; i < json_length(spec->tools); i++) {
        struct json_object *tool = json_object_array_get_idx(spec->tools, i);
        if (spec->tool_name && strcmp(spec->tool_name, tool_name(tool)) != 0)
            continue;
        callables[n++] = (struct callable){
            .name = tool_name(tool),
            .schema = tool_parameters(tool) ?: no_parameters,
            .options = {.only_objects = true,
                        .ignored = tool_is_strict(tool) ? NULL : spec->ignored,
                        .work = spec->work},
        };
    }
    uint32_t max_calls = spec->one_call ? 1 : CALLS_MAX;
    return spec->syntax->format->add_grammar(
        &(struct call_grammar){grammar, spec->syntax, callables, n, max_calls, error});
}

static bool accepts_prefix(struct mask_state *mask_state, const struct buf *text)
{
    mask_state_reset(mask_state);
    return mask_state_accept(mask_state, text->data, text->size);
}

/*
 * Writes a call as the grammar lays out a reply's first. Whole arguments are only being validated,
 * so they are put into the grammar's layout too.
 */
static void write_call(const struct call_syntax *syntax, const struct call *call, bool is_whole,
                       struct buf *out)
{
    CLEANUP(json_object_putp) struct json_object *parsed = NULL;
    CLEANUP(buf_free) struct buf reformatted = {0};
    const struct buf *arguments = &call->arguments;
    if (is_whole &&
        json_parse(buf_string(arguments), arguments->size, &parsed, &(struct error){0}) >= 0) {
        json_append(&reformatted, parsed, JSON_PYTHON);
        arguments = &reformatted;
    }
    syntax->format->write_call(syntax, call->name, arguments, is_whole, out);
}

/*
 * The trigger fires at the opening tag if it can, so that the tool's name is constrained too. If
 * the format has no such tag, or the model's layout differs from the grammar's, it fires where a
 * strict tool's arguments begin.
 */
enum tool_trigger tool_grammar_trigger(struct mask_state *mask_state,
                                       const struct call_reader *reader, const struct calls *deltas,
                                       const struct buf *partial)
{
    CLEANUP(buf_free) struct buf text = {0};
    if (call_reader_opening(reader, &text)) {
        buf_add(&text, partial->data, partial->size);
        if (accepts_prefix(mask_state, &text))
            return TRIGGER_FIRED;
    }
    for (size_t i = 0; i < deltas->n; i++) {
        const struct call *call = &deltas->items[i];
        if (!call->name || !call_reader_is_strict(reader, call->name))
            continue;
        bool is_whole = i + 1 < deltas->n || !call_reader_is_streaming(reader);
        buf_truncate(&text, 0);
        write_call(call_reader_syntax(reader), call, is_whole, &text);
        if (!is_whole) {
            call_reader_unread(reader, &text);
            buf_add(&text, partial->data, partial->size);
        }
        if (!accepts_prefix(mask_state, &text))
            return TRIGGER_VIOLATED;
        if (!is_whole)
            return TRIGGER_FIRED;
    }
    return TRIGGER_WAITING;
}

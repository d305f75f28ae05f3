#include "libkv/chat/tool_grammar.h"

#include <string.h>

#include "common/base/alloc.h"
#include "libkv/chat/tools.h"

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
        const char *name = tool_name(tool);
        if (spec->tool_name && strcmp(spec->tool_name, name) != 0)
            continue;
        struct json_object *schema = tool_parameters(tool) ?: no_parameters;
        struct compile_options options = {true, tool_is_strict(tool) ? NULL : spec->ignored,
                                          spec->work};
        int32_t arguments = compile_schema(grammar, schema, options, error);
        if (arguments < 0)
            return error_wrap(error, arguments, "the parameters of '%.64s'", name);
        callables[n++] = (struct callable){name, arguments};
    }
    return spec->syntax->format->add_grammar(grammar, spec->syntax, callables, n,
                                             spec->one_call ? 1 : CALLS_MAX);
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
    CLEANUP(json_object_putp) struct json_object *arguments = NULL;
    syntax->format->write_start(syntax, call->name, out);
    if (is_whole && json_parse(buf_string(&call->arguments), call->arguments.size, &arguments,
                               &(struct error){0}) >= 0)
        json_append(out, arguments, JSON_PYTHON);
    else
        buf_add(out, call->arguments.data, call->arguments.size);
    buf_add_string(out, is_whole ? syntax->format->after_arguments : "");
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
    const struct call_rules *rules = call_reader_rules(reader);
    CLEANUP(buf_free) struct buf text = {0};
    if (call_reader_opening(reader, &text)) {
        buf_add(&text, partial->data, partial->size);
        if (accepts_prefix(mask_state, &text))
            return TRIGGER_FIRED;
    }
    for (size_t i = 0; i < deltas->n; i++) {
        const struct call *call = &deltas->items[i];
        if (!call->name || !json_get_bool(rules->names, call->name, false))
            continue;
        bool is_whole = i + 1 < deltas->n || !call_reader_is_streaming(reader);
        buf_truncate(&text, 0);
        write_call(&rules->syntax, call, is_whole, &text);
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

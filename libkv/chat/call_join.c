/*
 * The best place to join is the opening tag, where the name is still to choose. If there is none,
 * or the model's layout is not the grammar's, the next is where the arguments begin.
 */
#include "libkv/chat/call_join.h"

static bool try_reading(struct mask_state *mask_state, const struct buf *text)
{
    mask_state_restart(mask_state);
    return mask_state_read(mask_state, text->data, text->size);
}

/* Whole arguments are only checked, so their own layout does not count. */
static void spell_call(const struct call_syntax *syntax, const struct call *call, bool is_whole,
                       struct buf *out)
{
    CLEANUP(json_object_putp) struct json_object *arguments = NULL;
    call_spell_opening(syntax, out);
    call_spell_head(syntax, call->name, out);
    if (is_whole && json_parse(buf_string(&call->arguments), call->arguments.size, &arguments,
                               &(struct error){0}) >= 0)
        json_dumps(out, arguments);
    else
        buf_add(out, call->arguments.data, call->arguments.size);
    buf_add_string(out, is_whole ? call_tail(syntax) : "");
}

enum call_joining call_join(struct mask_state *mask_state, const struct call_reader *reader,
                            const struct calls *pieces, const struct buf *tail)
{
    const struct call_rules *rules = call_reader_rules(reader);
    CLEANUP(buf_free) struct buf text = {0};
    if (call_reader_opening(reader, &text)) {
        buf_add(&text, tail->data, tail->size);
        if (try_reading(mask_state, &text))
            return CALL_JOINED;
    }
    for (size_t i = 0; i < pieces->n; i++) {
        const struct call *call = &pieces->items[i];
        if (!call->name || !json_get_bool(rules->names, call->name, false))
            continue;
        bool is_whole = i + 1 < pieces->n || !call_reader_is_streaming(reader);
        buf_truncate(&text, 0);
        spell_call(&rules->syntax, call, is_whole, &text);
        if (!is_whole) {
            call_reader_unread(reader, &text);
            buf_add(&text, tail->data, tail->size);
        }
        if (!try_reading(mask_state, &text))
            return CALL_BROKEN;
        if (!is_whole)
            return CALL_JOINED;
    }
    return CALL_LEFT_FREE;
}

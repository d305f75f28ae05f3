#include "libkv/chat/call.h"

#include "common/base/alloc.h"
#include "common/base/json.h"

struct call_id call_id_from(uint64_t number)
{
    static const char digits[] = CALL_ID_DIGITS;
    struct call_id id = {0};
    for (int i = 0; i < CALL_ID_SIZE; i++, number /= sizeof digits - 1)
        id.text[i] = digits[number % (sizeof digits - 1)];
    return id;
}

void calls_free(struct calls *calls)
{
    for (size_t i = 0; i < calls->n; i++) {
        free(calls->items[i].name);
        buf_free(&calls->items[i].arguments);
    }
    free(calls->items);
    *calls = (struct calls){0};
}

struct call *calls_at(struct calls *calls, int index)
{
    if (calls->n == 0 || calls->items[calls->n - 1].index != index) {
        GROW(calls->items, calls->capacity, calls->n + 1);
        calls->items[calls->n++] = (struct call){.index = index};
    }
    return &calls->items[calls->n - 1];
}

void calls_append(struct calls *calls, const struct calls *pieces)
{
    for (size_t i = 0; i < pieces->n; i++) {
        const struct call *piece = &pieces->items[i];
        struct call *call = calls_at(calls, piece->index);
        if (piece->name) {
            call->id = piece->id;
            call->name = xstrdup(piece->name);
        }
        buf_add(&call->arguments, piece->arguments.data, piece->arguments.size);
    }
}

const char *call_tag_spelling(enum call_form form, int tag)
{
    static const char *const spellings[N_CALL_FORMS][N_TAGS] = {
        [CALL_HERMES] = {"<tool_call>", "</tool_call>"},
        [CALL_MISTRAL] = {"[TOOL_CALLS]"},
        [CALL_MISTRAL_ARGS] = {"[TOOL_CALLS]", [TAG_ID] = "[CALL_ID]", [TAG_ARGUMENTS] = "[ARGS]"},
    };
    return spellings[form][tag] ?: "";
}

static const char marks[N_TAGS][2] = {"\xff", "\xfe", "\xfd", "\xfc"};

const char *call_tag(const struct call_syntax *syntax, int tag)
{
    return syntax->tokens[tag] >= 0 ? marks[tag] : call_tag_spelling(syntax->form, tag);
}

const char *call_mark(const struct call_syntax *syntax, int32_t token)
{
    for (int tag = 0; tag < N_TAGS; tag++)
        if (token == syntax->tokens[tag])
            return call_tag(syntax, tag);
    return NULL;
}

int call_tag_of_mark(char byte)
{
    for (int tag = 0; tag < N_TAGS; tag++)
        if (byte == *marks[tag])
            return tag;
    return -1;
}

void call_spell_opening(const struct call_syntax *syntax, struct buf *out)
{
    buf_printf(out, "%s%s%s", call_tag(syntax, TAG_OPEN), syntax->gap,
               syntax->form == CALL_MISTRAL ? "[" : "");
}

void call_spell_head(const struct call_syntax *syntax, const char *name, struct buf *out)
{
    if (syntax->form == CALL_MISTRAL_ARGS) {
        buf_printf(out, "%s%s", name, call_tag(syntax, TAG_ARGUMENTS));
        return;
    }
    CLEANUP(json_object_putp) struct json_object *string = json_object_new_string(name);
    buf_add_string(out, "{\"name\": ");
    json_dumps(out, string);
    buf_printf(out, ", \"%s\": ", syntax->form == CALL_LLAMA ? "parameters" : "arguments");
}

const char *call_tail(const struct call_syntax *syntax)
{
    return syntax->form == CALL_MISTRAL_ARGS ? "" : "}";
}

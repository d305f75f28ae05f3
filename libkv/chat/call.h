/* Calls of tools, whole or in pieces, and the forms in which models write them. */
#pragma once

#include <stdbool.h>

#include "common/base/buf.h"

/* Letters and digits. Mistral's templates take no other length. */
enum { CALL_ID_SIZE = 9 };

#define CALL_ID_DIGITS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct call_id {
    char text[CALL_ID_SIZE + 1];
};

struct call {
    int index;
    struct call_id id;
    char *name; /* NULL, as the id is empty, in all pieces but a call's first */
    struct buf arguments;
};

struct calls {
    struct call *items;
    size_t n, capacity;
};

struct call_id call_id_from(uint64_t number);

void calls_free(struct calls *calls);

/* The last of the list if that has this index, or else a new one. */
struct call *calls_at(struct calls *calls, int index);
void calls_append(struct calls *calls, const struct calls *pieces);

enum call_form {
    CALL_HERMES,       /* <tool_call>{"name": ..., "arguments": ...}</tool_call>, and again */
    CALL_LLAMA,        /* {"name": ..., "parameters": ...}; and again. It starts the reply. */
    CALL_MISTRAL,      /* [TOOL_CALLS][{"name": ..., "arguments": ...}, and again] */
    CALL_MISTRAL_ARGS, /* [TOOL_CALLS]name[CALL_ID]id[ARGS]{...}, and again. Some have no id. */
    N_CALL_FORMS,
};

enum { TAG_OPEN, TAG_CLOSE, TAG_ID, TAG_ARGUMENTS, N_TAGS };

/*
 * Where a tag is a token, only that token counts, so a model may quote the tag. Readers and
 * grammars then know it as a mark: one byte that no UTF-8 has.
 */
struct call_syntax {
    enum call_form form;
    char gap[4];            /* the white space inside the tags */
    int32_t tokens[N_TAGS]; /* or -1 */
    bool has_ids;           /* Its template writes TAG_ID. */
};

/* Empty if the form has no such tag. */
const char *call_tag_spelling(enum call_form form, int tag);

/* Its mark, or else its spelling. */
const char *call_tag(const struct call_syntax *syntax, int tag);

/* The mark of a token that is a tag, or NULL. */
const char *call_mark(const struct call_syntax *syntax, int32_t token);

/* The tag that a byte is the mark of, or -1. */
int call_tag_of_mark(char byte);

/* As templates lay them out: what comes before a first call, its arguments, and its end. */
void call_spell_opening(const struct call_syntax *syntax, struct buf *out);
void call_spell_head(const struct call_syntax *syntax, const char *name, struct buf *out);
const char *call_tail(const struct call_syntax *syntax);

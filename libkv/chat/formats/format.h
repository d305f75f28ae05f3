/*
 * Call formats: the syntaxes in which model families write tool calls.
 *
 * A format is one file in this folder, named below and in the table in format.c. It detects itself
 * from a chat template's output, parses a stream, and gives the grammar that enforces it.
 *
 * A tag is a fixed string of a format, such as "<tool_call>". Where a model has a token for a tag,
 * only that token counts, so the model can also quote the tag as text. Parsers and grammars see
 * such a token as a mark: one byte that valid UTF-8 never contains, so no text can pass for it.
 */
#pragma once

#include "libkv/chat/formats/call.h"

/* A format numbers any other tags that it has from TAG_OWN on. */
enum { TAG_OPEN, TAG_CLOSE, TAG_OWN, N_TAGS = 8 };

/* A format as one model writes it. */
struct call_syntax {
    const struct call_format *format;
    int32_t tokens[N_TAGS]; /* each tag's token, or -1 */
    char gap[4];            /* the white space after TAG_OPEN and before TAG_CLOSE */
    int variant; /* which form of the format the template writes; the format defines it */
};

/* A format is detected in the template's rendering of one call of this tool, with no arguments. */
#define CALL_PROBE_NAME "cAlLeD"

struct call_grammar;
struct call_reader;

struct call_format {
    /* NULL where there is no such tag. Without TAG_OPEN, calls can only start the answer. */
    const char *tags[N_TAGS];
    bool needs_short_ids; /* Templates refuse an id that is not CALL_ID_SIZE long. */
    bool needs_schemas;   /* Arguments are not JSON, so the parser needs parser_schema for types. */

    /* Whether `rendered` shows the probe call in this format. If so, sets `gap` and `variant`. */
    bool (*detect)(const char *rendered, struct call_syntax *syntax);

    /* The streaming parser; see parser.h. */
    size_t state_size;
    void (*read_byte)(struct call_reader *reader, char byte);
    bool (*read_tag)(struct call_reader *reader, int tag);

    /*
     * Returns a rule for 1 to `max_calls` calls of the tools, or a negative errno. The layout is
     * the template's own, so that a call which the client sends back is found in the prefix cache.
     * See call_grammar.h.
     */
    int32_t (*add_grammar)(const struct call_grammar *calls);

    /*
     * Appends a reply's first call in that layout, up to the end of `arguments`. Those are JSON
     * text: a whole object, or as much as the parser has given out.
     */
    void (*write_call)(const struct call_syntax *syntax, const char *name,
                       const struct buf *arguments, bool is_whole, struct buf *out);
};

extern const struct call_format call_format_hermes, call_format_llama, call_format_mistral,
    call_format_mistral_args;

/* In the order in which they are tried. */
extern const struct call_format *const call_formats[];
extern const size_t n_call_formats;

/* Finds the format of the probe call in `rendered`. The caller then sets the tags' tokens. */
bool call_syntax_detect(const char *rendered, struct call_syntax *out);

/* The tag's text; empty if the format has no such tag. */
const char *call_tag_text(const struct call_syntax *syntax, int tag);

/* The tag as parsers and grammars see it: its mark if it is a token, and otherwise its text. */
const char *call_tag(const struct call_syntax *syntax, int tag);

/* The mark of a token that is a tag, or NULL. */
const char *call_mark(const struct call_syntax *syntax, int32_t token);

/* The tag whose mark is `byte`, or -1. */
int call_tag_of_mark(char byte);

/*
 * The call reader as a format's parser sees it.
 *
 * The reader handles text and finds tags. From an opening tag on, it gives each byte to the
 * format's `read_byte` and each tag to `read_tag`, until the parser leaves READ_CALLS. If
 * `read_tag` returns false, the reader handles the tag as it does in text: an opening tag restarts
 * the parser, and any other tag is text. A parser appends each byte to `held`, since what it has
 * read may still turn out to be text.
 */
#pragma once

#include <string.h>

#include "libkv/chat/formats/reader.h"

#define BLANKS " \t\r\n"

enum read_phase {
    READ_TEXT,
    READ_CALLS,
    READ_ONLY_TEXT, /* No call can start any more. */
    READ_DONE,
};

/* The call that is being parsed. */
struct pending_call {
    char *name;
    struct buf arguments; /* kept here if they come before the name */
    bool has_begun;       /* Its first delta has been given out. */
    bool is_streaming;    /* Its arguments are being given out as they come. */

    /* Kept by parser_track_json. Inside a string, the reader looks for no tags. */
    int depth;
    bool in_string, is_escaped;
};

struct call_reader {
    struct call_rules rules;
    struct json_object *is_strict; /* maps each tool's name to a boolean */
    struct json_object *schemas;   /* by name; empty unless the format needs them */
    const char *tags[N_TAGS];      /* call_tag of each */
    enum read_phase phase;
    struct buf unread; /* bytes that may be the start of a tag */
    struct buf held;   /* parsed bytes, which are text unless they become a call */
    size_t start; /* an offset in `held` for the parser; at first, the end of the opening tag */
    struct pending_call call;
    void *state; /* the parser's own `state_size` bytes, zeroed at each opening tag */
    int n_calls;
    bool has_text;

    /* The outputs, during call_reader_add. */
    struct buf *text;
    struct calls *deltas;
};

static inline bool is_among(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

/* Appends the bytes, with each mark replaced by its tag's text. */
void parser_unmark(const struct call_reader *reader, const char *bytes, size_t size,
                   struct buf *out);

bool parser_is_tool(const struct call_reader *reader, const char *name);

/* Under `needs_schemas`: the schema of the pending call, which must have its name; or NULL. */
struct json_object *parser_schema(const struct call_reader *reader);

/* Gives out the first delta of the pending call, which must have its name. */
void parser_begin_call(struct call_reader *reader);

/* Where the arguments of the call that has begun are to be appended. */
struct buf *parser_arguments(struct call_reader *reader);

/* Drops what is held. Under `only_one`, this ends the reply unless a closing tag is to come. */
void parser_end_call(struct call_reader *reader);

/* Gives out what is held as text, drops the pending call, and leaves READ_CALLS. */
void parser_give_up(struct call_reader *reader);

/*
 * Holds a byte that is outside any call. Returns false if the byte has ended the reply instead,
 * which under `only_one` is any byte but a blank after the call.
 */
bool parser_hold_between(struct call_reader *reader, char byte);

/* Follows JSON's strings and brackets through one more byte. */
void parser_track_json(struct pending_call *call, char byte);

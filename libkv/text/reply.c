/*
 * Where the tags of reasoning are tokens, only those tokens count, so a model may quote the tags.
 * Otherwise they are matched as text.
 */
#include "text/reply.h"

#include <string.h>

#include "base/alloc.h"
#include "base/encoding.h"

enum phase { UNDECIDED, REASONING, ANSWER, STOPPED };

struct reply {
    const struct tokenizer *tokenizer;
    int32_t open_token, close_token; /* or -1 */
    struct stops stops, close_text;
    enum phase phase;
    bool first;         /* No token has been decoded, and the text starts here. */
    bool trimming;      /* Newlines after a tag are being dropped. */
    size_t n_newlines;  /* at the end of the reasoning so far, and held back */
    struct buf bytes;   /* an unfinished character */
    struct buf pending; /* characters that may start a tag or a stop string */
};

struct reply *reply_new(const struct tokenizer *tokenizer, enum reply_start start,
                        struct stops *stops)
{
    struct reply *reply = xmalloc(sizeof *reply);
    *reply = (struct reply){
        .tokenizer = tokenizer,
        .open_token = tokenizer_find_added(tokenizer, REPLY_THINK_OPEN),
        .close_token = tokenizer_find_added(tokenizer, REPLY_THINK_CLOSE),
        .stops = *stops,
        .phase = start == REPLY_UNDECIDED   ? UNDECIDED
                 : start == REPLY_REASONING ? REASONING
                                            : ANSWER,
        .first = start != REPLY_CONTINUING,
        .trimming = start == REPLY_REASONING,
    };
    *stops = (struct stops){0};
    if (reply->close_token < 0)
        stops_add(&reply->close_text, REPLY_THINK_CLOSE, strlen(REPLY_THINK_CLOSE));
    return reply;
}

void reply_free(struct reply *reply)
{
    if (!reply)
        return;
    stops_free(&reply->stops);
    stops_free(&reply->close_text);
    buf_free(&reply->bytes);
    buf_free(&reply->pending);
    free(reply);
}

static void pass_tag(struct reply *reply, enum phase next)
{
    reply->phase = next;
    reply->trimming = true;
}

static void trim(struct reply *reply)
{
    if (reply->trimming) {
        buf_drop_front(&reply->pending, strspn(buf_string(&reply->pending), "\n"));
        reply->trimming = reply->pending.size == 0;
    }
}

static void decide(struct reply *reply, bool last)
{
    const char *text = buf_string(&reply->pending);
    size_t blank = strspn(text, " \n"), left = reply->pending.size - blank;
    size_t tag = strlen(REPLY_THINK_OPEN);
    bool matches = left == 0 || (reply->open_token < 0 &&
                                 memcmp(text + blank, REPLY_THINK_OPEN, MIN(left, tag)) == 0);
    if (matches && left >= tag) {
        buf_drop_front(&reply->pending, blank + tag);
        pass_tag(reply, REASONING);
    } else if (!matches || last) {
        reply->phase = ANSWER;
    }
}

static void flush(struct buf *pending, struct buf *out)
{
    buf_add(out, pending->data, pending->size);
    buf_truncate(pending, 0);
}

static void reason(struct reply *reply, bool last, struct buf *out)
{
    CLEANUP(buf_free) struct buf text = {0};
    trim(reply);
    if (stops_scan(&reply->close_text, &reply->pending, &text))
        pass_tag(reply, ANSWER);
    else if (last)
        flush(&reply->pending, &text);

    size_t end = text.size;
    while (end > 0 && text.data[end - 1] == '\n')
        end--;
    if (end > 0) {
        memset(buf_extend(out, reply->n_newlines), '\n', reply->n_newlines);
        buf_add(out, text.data, end);
        reply->n_newlines = 0;
    }
    reply->n_newlines += text.size - end;
}

/* With `last`, nothing is held back. */
static void advance(struct reply *reply, bool last, struct reply_text *out)
{
    encoding_drain_utf8(&reply->bytes, &reply->pending, last);
    if (reply->phase == UNDECIDED)
        decide(reply, last);
    if (reply->phase == REASONING)
        reason(reply, last, &out->reasoning);
    if (reply->phase == ANSWER) {
        trim(reply);
        if (stops_scan(&reply->stops, &reply->pending, &out->answer))
            reply->phase = STOPPED;
        else if (last)
            flush(&reply->pending, &out->answer);
    }
}

bool reply_add(struct reply *reply, int32_t token, struct reply_text *out)
{
    if (reply->phase == UNDECIDED && token == reply->open_token) {
        buf_truncate(&reply->pending, 0);
        pass_tag(reply, REASONING);
    } else if (reply->phase == REASONING && token == reply->close_token) {
        advance(reply, true, out);
        pass_tag(reply, ANSWER);
    } else if (!tokenizer_is_special(reply->tokenizer, token)) {
        tokenizer_decode(reply->tokenizer, token, reply->first, &reply->bytes);
        reply->first = false;
        advance(reply, false, out);
    }
    return reply->phase == STOPPED;
}

void reply_finish(struct reply *reply, struct reply_text *out)
{
    advance(reply, true, out);
}

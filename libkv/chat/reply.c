/*
 * Where the tags of reasoning are tokens, only those tokens count, so a model may quote the tags.
 * Otherwise they are matched as text.
 */
#include "libkv/chat/reply.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "libkv/chat/call_join.h"

enum phase { UNDECIDED, REASONING, ANSWER, STOPPED };

/* The newlines that may come between reasoning and a guided answer. */
enum { PADDING_MAX = 2 };

struct reply {
    struct reply_spec spec;
    int32_t open_token, close_token; /* or -1 */
    struct stops close_text;
    enum phase phase;
    bool first;         /* No token has been decoded, and the text starts here. */
    bool trimming;      /* Newlines after a tag are being dropped. */
    size_t n_newlines;  /* at the end of the reasoning so far, and held back */
    struct buf bytes;   /* an unfinished character */
    struct buf pending; /* characters that may start a tag of reasoning */
    struct buf answer;  /* those that may start a stop string */

    bool is_mask_stated; /* The answer, from here on, follows the grammar. */
    int n_padding;       /* tokens that it may still start with, and that are dropped */
    struct tokens padding;
    enum mask_state_outlook outlook;
};

void reply_text_free(struct reply_text *text)
{
    buf_free(&text->answer);
    buf_free(&text->reasoning);
    calls_free(&text->calls);
}

static void find_padding(struct reply *reply)
{
    for (size_t size = 1; size <= PADDING_MAX; size++) {
        CLEANUP(tokens_free) struct tokens ids = {0};
        if (tokenizer_encode(reply->spec.tokenizer, "\n\n", size, NULL, &ids, &(struct error){0}) >=
                0 &&
            ids.n > 0)
            tokens_add(&reply->padding, ids.ids[ids.n - 1]);
    }
}

static enum mask_state_outlook plan_mask(struct reply *reply)
{
    const struct reply_spec *spec = &reply->spec;
    if (spec->mask_state && spec->guidance == GUIDE_NO_CALLS)
        return mask_state_forbid(
            spec->mask_state,
            &(struct tokens){(int32_t[]){spec->syntax->tokens[TAG_OPEN]}, .n = 1});
    if (!reply->is_mask_stated)
        return MASK_STEADY;
    if (reply->phase == REASONING)
        return mask_state_forbid(spec->mask_state, spec->turn_ends);
    struct tokens extras = reply->phase == UNDECIDED ? (struct tokens){&reply->open_token, .n = 1}
                           : reply->n_padding > 0    ? reply->padding
                                                     : (struct tokens){0};
    return mask_state_follow(spec->mask_state, reply->first, &extras, spec->turn_ends);
}

struct reply *reply_new(const struct reply_spec *spec)
{
    struct reply *reply = xmalloc(sizeof *reply);
    *reply = (struct reply){
        .spec = *spec,
        .open_token = tokenizer_find_added(spec->tokenizer, REPLY_THINK_OPEN),
        .close_token = tokenizer_find_added(spec->tokenizer, REPLY_THINK_CLOSE),
        .phase = spec->start == REPLY_UNDECIDED   ? UNDECIDED
                 : spec->start == REPLY_REASONING ? REASONING
                                                  : ANSWER,
        .first = spec->start != REPLY_CONTINUING,
        .trimming = spec->start == REPLY_REASONING,
        .is_mask_stated = spec->mask_state && spec->guidance == GUIDE_ANSWER,
    };
    if (reply->close_token < 0)
        stops_add(&reply->close_text, REPLY_THINK_CLOSE, strlen(REPLY_THINK_CLOSE));
    if (reply->is_mask_stated && reply->phase != ANSWER)
        find_padding(reply);
    reply->outlook = plan_mask(reply);
    return reply;
}

void reply_free(struct reply *reply)
{
    if (!reply)
        return;
    stops_free(&reply->spec.stops);
    tokens_free(&reply->spec.stop_tokens);
    call_reader_free(reply->spec.calls);
    mask_state_free(reply->spec.mask_state);
    stops_free(&reply->close_text);
    buf_free(&reply->bytes);
    buf_free(&reply->pending);
    buf_free(&reply->answer);
    tokens_free(&reply->padding);
    free(reply);
}

static void pass_tag(struct reply *reply, enum phase next)
{
    reply->phase = next;
    reply->trimming = true;
    if (next == ANSWER &&
        reply->is_mask_stated) { /* No mask had a say in the rest of that token. */
        buf_truncate(&reply->pending, 0);
        buf_truncate(&reply->bytes, 0);
        reply->trimming = false;
        reply->n_padding = PADDING_MAX;
    }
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

static void answer(struct reply *reply, bool last, struct reply_text *out)
{
    struct call_reader *calls = reply->spec.calls;
    trim(reply);
    if (calls)
        call_reader_add(calls, reply->pending.data, reply->pending.size, last, &reply->answer,
                        &out->calls);
    else
        buf_add(&reply->answer, reply->pending.data, reply->pending.size);
    buf_truncate(&reply->pending, 0);

    bool is_done = calls && call_reader_is_done(calls);
    if (stops_scan(&reply->spec.stops, &reply->answer, &out->answer))
        reply->phase = STOPPED;
    else if (last || is_done)
        flush(&reply->answer, &out->answer);
    if (is_done)
        reply->phase = STOPPED;
}

/* With `last`, nothing is held back. */
static void advance(struct reply *reply, bool last, struct reply_text *out)
{
    encoding_drain_utf8(&reply->bytes, &reply->pending, last);
    if (reply->phase == UNDECIDED)
        decide(reply, last);
    if (reply->phase == REASONING)
        reason(reply, last, &out->reasoning);
    if (reply->phase == ANSWER)
        answer(reply, last, out);
}

static void add_text(struct reply *reply, int32_t token, struct reply_text *out)
{
    const struct reply_spec *spec = &reply->spec;
    const char *mark =
        spec->calls && reply->phase != REASONING ? call_mark(spec->syntax, token) : NULL;
    if (!mark && tokenizer_is_special(spec->tokenizer, token))
        return;
    if (reply->phase == UNDECIDED && (mark || reply->is_mask_stated))
        reply->phase = ANSWER;

    struct buf *target = mark ? &reply->pending : &reply->bytes;
    if (mark)
        encoding_drain_utf8(&reply->bytes, &reply->pending, true);
    size_t start = target->size;
    if (mark)
        buf_add_string(target, mark);
    else
        tokenizer_decode(spec->tokenizer, token, reply->first, target);
    if (reply->is_mask_stated && reply->phase == ANSWER)
        mask_state_read(spec->mask_state, buf_string(target) + start, target->size - start);
    reply->first = false;
    reply->n_padding = 0;
    advance(reply, false, out);
}

bool reply_add(struct reply *reply, int32_t token, struct reply_text *out)
{
    const struct reply_spec *spec = &reply->spec;
    if (tokens_have(&spec->stop_tokens, token))
        return true;
    if (reply->phase == UNDECIDED && token == reply->open_token) {
        buf_truncate(&reply->pending, 0);
        pass_tag(reply, REASONING);
    } else if (reply->phase == REASONING && token == reply->close_token) {
        advance(reply, true, out);
        pass_tag(reply, ANSWER);
    } else if (reply->n_padding > 0 && tokens_have(&reply->padding, token)) {
        reply->n_padding--;
    } else {
        add_text(reply, token, out);
    }
    if (spec->mask_state && spec->guidance == GUIDE_CALLS && !reply->is_mask_stated) {
        enum call_joining joining =
            call_join(spec->mask_state, spec->calls, &out->calls, &reply->bytes);
        reply->is_mask_stated = joining == CALL_JOINED;
        if (joining == CALL_BROKEN) {
            reply->outlook = MASK_BROKEN;
            return false;
        }
    }
    if (reply->phase == STOPPED)
        return true;
    reply->outlook = plan_mask(reply);
    return reply->outlook == MASK_DONE;
}

void reply_finish(struct reply *reply, struct reply_text *out)
{
    advance(reply, true, out);
}

bool reply_has_calls(const struct reply *reply)
{
    return reply->spec.calls && call_reader_count(reply->spec.calls) > 0;
}

const uint32_t *reply_mask(const struct reply *reply)
{
    const struct reply_spec *spec = &reply->spec;
    return spec->mask_state && (reply->is_mask_stated || spec->guidance == GUIDE_NO_CALLS)
               ? mask_state_mask(spec->mask_state)
               : NULL;
}

enum mask_state_outlook reply_outlook(const struct reply *reply)
{
    return reply->outlook;
}

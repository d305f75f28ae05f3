/*
 * A reply passes through phases: UNDECIDED until it is known whether the model opens a block of
 * reasoning, then maybe REASONING, then ANSWER. Bytes pass through three buffers on their way out:
 * `bytes`, `pending` and `answer`.
 *
 * Where the reasoning tags are tokens, only those tokens count, so a model can quote the tags.
 * Otherwise they are matched as text.
 */
#include "libkv/chat/reply.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "libkv/chat/arguments.h"
#include "libkv/chat/tool_grammar.h"

enum phase { UNDECIDED, REASONING, ANSWER, STOPPED };

/*
 * Padding is the newline tokens that a model may write between its reasoning and a constrained
 * answer. They are allowed, though the grammar does not have them, and are dropped.
 */
enum { PADDING_MAX = 2 };

struct reply {
    struct reply_spec spec;
    int32_t open_token, close_token; /* of the reasoning tags, or -1 */
    struct stops close_text;
    enum phase phase;
    bool is_first;      /* The next token starts the text, so it loses any prefix space. */
    bool is_trimming;   /* Newlines after a tag are being dropped. */
    size_t n_newlines;  /* held back, since they may end the reasoning */
    struct buf bytes;   /* an incomplete UTF-8 character */
    struct buf pending; /* characters that may start a reasoning tag */
    struct buf answer;  /* characters that may start a stop string */

    bool is_constrained; /* The answer, from here on, follows the grammar. */
    int n_padding;       /* the number of padding tokens that may still come */
    struct tokens padding;
    enum mask_status mask_status;
};

void reply_text_free(struct reply_text *text)
{
    buf_free(&text->answer);
    buf_free(&text->reasoning);
    calls_free(&text->calls);
}

/* Valid arguments become an object, with members in the order in which they were written. */
struct message reply_text_to_message(const struct reply_text *text)
{
    struct message message = message_new(ROLE_ASSISTANT, &text->answer);
    if (text->reasoning.size)
        message_set_reasoning(&message, &text->reasoning);
    for (size_t i = 0; i < text->calls.n; i++) {
        const struct call *call = &text->calls.items[i];
        const char *written = buf_string(&call->arguments);
        size_t size = call->arguments.size;
        struct json_object *arguments = arguments_parse(written, size, &ARGUMENTS_BUDGET)
                                            ?: json_object_new_string_len(written, (int)size);
        message_add_call(&message, (struct tool_call){call->id.text, call->name, arguments});
    }
    return message;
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

static enum mask_status update_mask(struct reply *reply)
{
    const struct reply_spec *spec = &reply->spec;
    if (spec->mask_state && spec->mask_mode == FORBID_CALLS)
        return mask_state_forbid(
            spec->mask_state,
            &(struct tokens){(int32_t[]){spec->syntax->tokens[TAG_OPEN]}, .n = 1});
    if (!reply->is_constrained)
        return MASK_UNCHANGED;
    if (reply->phase == REASONING)
        return mask_state_forbid(spec->mask_state, spec->end_tokens);
    struct tokens extras = reply->phase == UNDECIDED ? (struct tokens){&reply->open_token, .n = 1}
                           : reply->n_padding > 0    ? reply->padding
                                                     : (struct tokens){0};
    return mask_state_update(spec->mask_state, reply->is_first, &extras, spec->end_tokens);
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
        .is_first = spec->start != REPLY_CONTINUING,
        .is_trimming = spec->start == REPLY_REASONING,
        .is_constrained = spec->mask_state && spec->mask_mode == CONSTRAIN_ANSWER,
    };
    if (reply->close_token < 0)
        stops_add(&reply->close_text, REPLY_THINK_CLOSE, strlen(REPLY_THINK_CLOSE));
    if (reply->is_constrained && reply->phase != ANSWER)
        find_padding(reply);
    reply->mask_status = update_mask(reply);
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

/* Called when a reasoning tag has been read. */
static void enter_phase(struct reply *reply, enum phase next)
{
    reply->phase = next;
    reply->is_trimming = true;
    if (next == ANSWER && reply->is_constrained) {
        /* Drops the rest of the token that closed the reasoning, since no mask constrained it. */
        buf_truncate(&reply->pending, 0);
        buf_truncate(&reply->bytes, 0);
        reply->is_trimming = false;
        reply->n_padding = PADDING_MAX;
    }
}

static void trim_newlines(struct reply *reply)
{
    if (reply->is_trimming) {
        buf_drop_front(&reply->pending, strspn(buf_string(&reply->pending), "\n"));
        reply->is_trimming = reply->pending.size == 0;
    }
}

static void detect_reasoning(struct reply *reply, bool last)
{
    const char *text = buf_string(&reply->pending);
    size_t blank = strspn(text, " \n"), left = reply->pending.size - blank;
    size_t tag = strlen(REPLY_THINK_OPEN);
    bool matches = left == 0 || (reply->open_token < 0 &&
                                 memcmp(text + blank, REPLY_THINK_OPEN, MIN(left, tag)) == 0);
    if (matches && left >= tag) {
        buf_drop_front(&reply->pending, blank + tag);
        enter_phase(reply, REASONING);
    } else if (!matches || last) {
        reply->phase = ANSWER;
    }
}

static void flush(struct buf *pending, struct buf *out)
{
    buf_add(out, pending->data, pending->size);
    buf_truncate(pending, 0);
}

static void read_reasoning(struct reply *reply, bool last, struct buf *out)
{
    CLEANUP(buf_free) struct buf text = {0};
    trim_newlines(reply);
    if (stops_scan(&reply->close_text, &reply->pending, &text))
        enter_phase(reply, ANSWER);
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

static void read_answer(struct reply *reply, bool last, struct reply_text *out)
{
    struct call_reader *calls = reply->spec.calls;
    trim_newlines(reply);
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
        detect_reasoning(reply, last);
    if (reply->phase == REASONING)
        read_reasoning(reply, last, &out->reasoning);
    if (reply->phase == ANSWER)
        read_answer(reply, last, out);
}

static void add_text(struct reply *reply, int32_t token, struct reply_text *out)
{
    const struct reply_spec *spec = &reply->spec;
    const char *mark =
        spec->calls && reply->phase != REASONING ? call_mark(spec->syntax, token) : NULL;
    if (!mark && tokenizer_is_special(spec->tokenizer, token))
        return;
    if (reply->phase == UNDECIDED && (mark || reply->is_constrained))
        reply->phase = ANSWER;

    struct buf *target = mark ? &reply->pending : &reply->bytes;
    if (mark)
        encoding_drain_utf8(&reply->bytes, &reply->pending, true);
    size_t start = target->size;
    if (mark)
        buf_add_string(target, mark);
    else
        tokenizer_decode(spec->tokenizer, token, reply->is_first, target);
    if (reply->is_constrained && reply->phase == ANSWER)
        mask_state_accept(spec->mask_state, buf_string(target) + start, target->size - start);
    reply->is_first = false;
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
        enter_phase(reply, REASONING);
    } else if (reply->phase == REASONING && token == reply->close_token) {
        advance(reply, true, out);
        enter_phase(reply, ANSWER);
    } else if (reply->n_padding > 0 && tokens_have(&reply->padding, token)) {
        reply->n_padding--;
    } else {
        add_text(reply, token, out);
    }
    if (spec->mask_state && spec->mask_mode == CONSTRAIN_CALLS && !reply->is_constrained) {
        enum tool_trigger trigger =
            tool_grammar_trigger(spec->mask_state, spec->calls, &out->calls, &reply->bytes);
        reply->is_constrained = trigger == TRIGGER_FIRED;
        if (trigger == TRIGGER_VIOLATED) {
            reply->mask_status = MASK_VIOLATED;
            return false;
        }
    }
    if (reply->phase == STOPPED)
        return true;
    bool can_wait =
        reply->is_constrained && reply->phase != REASONING && mask_state_can_wait(spec->mask_state);
    reply->mask_status = can_wait ? MASK_PENDING : update_mask(reply);
    return reply->mask_status == MASK_DONE;
}

void reply_make_mask(struct reply *reply)
{
    if (reply->mask_status == MASK_PENDING)
        reply->mask_status = update_mask(reply);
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
    return spec->mask_state && (reply->is_constrained || spec->mask_mode == FORBID_CALLS)
               ? mask_state_mask(spec->mask_state)
               : NULL;
}

enum mask_status reply_mask_status(const struct reply *reply)
{
    return reply->mask_status;
}

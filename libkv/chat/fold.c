#include "libkv/chat/fold.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"

/*
 * A trial rendering replaces each instruction with this sentinel and the message's index. It is all
 * digits, which a template's filters leave alone.
 */
#define SENTINEL "8052917364029"

static void add_paragraph(struct buf *out, struct text_view text)
{
    if (out->size > 0 && text.size > 0)
        buf_add_string(out, "\n\n");
    buf_add(out, text.bytes, text.size);
}

static void add_paragraphs(struct buf *out, const struct message *message)
{
    for (size_t i = 0; i < message_n_texts(message); i++)
        add_paragraph(out, message_text(message, i));
}

/* A copy of `message` with `text` as its first paragraph, or else as its last. */
static struct message with_paragraph(const struct message *message, const struct buf *text,
                                     bool is_first)
{
    struct message copy = message_copy(message);
    CLEANUP(buf_free) struct buf joined = {0};
    if (message->n_parts == 0) {
        struct text_view added = {buf_string(text), text->size};
        add_paragraph(&joined, is_first ? added : message->content);
        add_paragraph(&joined, is_first ? message->content : added);
        message_set_content(&copy, &joined);
    } else {
        buf_add_string(&joined, is_first ? "" : "\n\n");
        buf_add(&joined, text->data, text->size);
        buf_add_string(&joined, is_first ? "\n\n" : "");
        message_insert_part(&copy, is_first ? 0 : message->n_parts, &joined);
    }
    return copy;
}

/* Some templates want roles to alternate, so `text` joins the last user message where it can. */
static void fold_at_end(struct messages *messages, const struct buf *text)
{
    size_t end = messages->n;
    while (end > 0 && messages->items[end - 1].role != ROLE_USER)
        end--;
    if (end == 0 || messages->items[messages->n - 1].role == ROLE_ASSISTANT) {
        messages_add(messages, message_new(ROLE_USER, text));
        return;
    }
    CLEANUP(message_free) struct message old = messages->items[end - 1];
    messages->items[end - 1] = with_paragraph(&old, text, false);
}

/* A new list without the messages that are `lost`, whose text is in user messages instead. */
static struct messages fold(const struct messages *messages, const bool *lost)
{
    struct messages folded = {0};
    CLEANUP(buf_free) struct buf pending = {0};
    for (size_t i = 0; i < messages->n; i++) {
        const struct message *message = &messages->items[i];
        if (lost[i]) {
            add_paragraphs(&pending, message);
        } else if (pending.size > 0 && message->role == ROLE_USER) {
            messages_add(&folded, with_paragraph(message, &pending, true));
            buf_truncate(&pending, 0);
        } else {
            messages_add(&folded, message_ref(message));
        }
    }
    if (pending.size > 0 || folded.n == 0)
        fold_at_end(&folded, &pending);
    return folded;
}

/* The content stays a string or parts, since a template may treat the two differently. */
static struct message with_sentinel(const struct message *message, size_t index)
{
    struct message copy = message_copy(message);
    CLEANUP(buf_free) struct buf text = {0};
    buf_printf(&text, SENTINEL "%zu.", index);
    if (message->n_parts)
        message_set_one_part(&copy, &text);
    else
        message_set_content(&copy, &text);
    return copy;
}

/*
 * Templates may trim, escape or edit an instruction, so its own text cannot be searched for. This
 * renders sentinels instead, sets `lost` where one is missing, and returns whether any is.
 */
static bool find_lost(const struct chat_template *template, struct chat_input input, bool *lost)
{
    size_t n = input.messages->n;
    CLEANUP(messages_free) struct messages trial_messages = {0};
    for (size_t i = 0; i < n; i++) {
        const struct message *message = &input.messages->items[i];
        lost[i] = role_is_instruction(message->role);
        messages_add(&trial_messages, lost[i] ? with_sentinel(message, i) : message_ref(message));
    }
    input.messages = &trial_messages;
    CLEANUP(prompt_free) struct prompt trial = {0};
    if (chat_template_render(template, &input, &trial, &(struct error){0}) < 0)
        return false;
    const char *at = buf_string(&trial.text), *end = at + trial.text.size;
    while ((at = memmem(at, end - at, SENTINEL, strlen(SENTINEL)))) {
        size_t index = strtoul(at += strlen(SENTINEL), NULL, 10);
        if (index < n)
            lost[index] = false;
    }
    return memchr(lost, true, n) != NULL;
}

/* Whether the first message's text is in the prompt, and cannot have come from anywhere else. */
static bool shows_first_message(const struct prompt *prompt, const struct messages *messages)
{
    struct text_view first = messages->items[0].content;
    if (first.size == 0)
        return false;
    for (size_t i = 1; i < messages->n; i++) {
        CLEANUP(buf_free) struct buf other = {0};
        add_paragraphs(&other, &messages->items[i]);
        if (memmem(buf_string(&other), other.size, first.bytes, first.size))
            return false;
    }
    const char *all = buf_string(&prompt->text);
    const char *at = memmem(all, prompt->text.size, first.bytes, first.size);
    return at && !memchr(prompt->trusted.data + (at - all), 1, first.size);
}

/* False in the common cases, which then need no trial: no instruction, or one that shows. */
static bool may_have_lost(const struct prompt *prompt, const struct messages *messages,
                          bool prints_system)
{
    size_t n_instructions = 0;
    for (size_t i = 0; i < messages->n; i++)
        n_instructions += role_is_instruction(messages->items[i].role);
    if (prints_system && n_instructions == 1 && role_is_instruction(messages->items[0].role))
        return !shows_first_message(prompt, messages);
    return n_instructions > 0;
}

/* If the template silently drops instructions, renders again with those folded. */
static int render_without_loss(const struct chat_template *template, bool prints_system,
                               struct chat_input input, struct prompt *out, struct error *error)
{
    int r = chat_template_render(template, &input, out, error);
    if (r < 0 || !may_have_lost(out, input.messages, prints_system))
        return r;
    CLEANUP(freep) bool *lost = xcalloc(input.messages->n, sizeof *lost);
    if (!find_lost(template, input, lost))
        return r;
    CLEANUP(messages_free) struct messages folded = fold(input.messages, lost);
    input.messages = &folded;
    prompt_free(out);
    return chat_template_render(template, &input, out, error);
}

int fold_render(const struct chat_template *template, bool prints_system, struct chat_input input,
                struct prompt *out, struct error *error)
{
    const struct messages *messages = input.messages;
    int r = render_without_loss(template, prints_system, input, out, error);
    if (r != -EINVAL)
        return r;

    /*
     * The template has raised an error. Many allow an instruction only as the first message, so
     * fold all the others; and if that fails too, fold the first as well.
     */
    size_t n_tried = 0;
    CLEANUP(freep) bool *lost = xcalloc(messages->n, sizeof *lost);
    for (int n_kept = 1; n_kept >= 0 && r == -EINVAL; n_kept--) {
        size_t n_lost = 0;
        for (size_t i = n_kept; i < messages->n; i++)
            n_lost += lost[i] = role_is_instruction(messages->items[i].role);
        if (n_lost == n_tried)
            continue;
        n_tried = n_lost;
        CLEANUP(messages_free) struct messages folded = fold(messages, lost);
        struct chat_input retry = input;
        retry.messages = &folded;
        r = render_without_loss(template, prints_system, retry, out, error);
    }
    return r;
}

#include "libkv/chat/fold.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "libkv/chat/conversation.h"
#include "libkv/chat/messages.h"

/* In a trial rendering, this and its index stand for an instruction. Filters leave digits alone. */
#define MARK "8052917364029"

static struct json_object *text_part(const struct buf *text)
{
    struct json_object *part = json_object_new_object();
    json_object_object_add(part, "type", json_object_new_string("text"));
    json_object_object_add(part, "text", message_string(text));
    return part;
}

static void add_paragraph(struct buf *out, struct json_object *string)
{
    size_t size = json_object_get_string_len(string);
    buf_add(out, "\n\n", out->size > 0 && size > 0 ? 2 : 0);
    buf_add(out, json_object_get_string(string), size);
}

static void add_text_of(struct buf *out, const struct json_object *message)
{
    struct json_object *content = json_get(message, "content");
    add_paragraph(out, content);
    for (size_t i = 0; i < json_length(content); i++)
        add_paragraph(out, json_get(json_object_array_get_idx(content, i), "text"));
}

/* A new message that shares all other members of `message`, and takes over `content`. */
static struct json_object *with_content(struct json_object *message, struct json_object *content)
{
    struct json_object *copy = json_object_new_object();
    json_object_object_foreach (message, key, member)
        json_object_object_add(copy, key, json_object_get(member));
    json_object_object_add(copy, "content", content);
    return copy;
}

/* A new message in which `text` goes before, or else after, the content of `message`. */
static struct json_object *with_text(struct json_object *message, const struct buf *text,
                                     bool before)
{
    struct json_object *content = json_get(message, "content");
    CLEANUP(buf_free) struct buf joined = {0};
    if (json_length(content) == 0) {
        CLEANUP(json_object_putp) struct json_object *added = message_string(text);
        add_paragraph(&joined, before ? added : content);
        add_paragraph(&joined, before ? content : added);
        return with_content(message, message_string(&joined));
    }
    buf_add(&joined, "\n\n", before ? 0 : 2);
    buf_add(&joined, text->data, text->size);
    buf_add(&joined, "\n\n", before ? 2 : 0);
    struct json_object *parts = json_object_new_array();
    if (before)
        json_object_array_add(parts, text_part(&joined));
    for (size_t i = 0; i < json_length(content); i++)
        messages_add_shared(parts, content, i);
    if (!before)
        json_object_array_add(parts, text_part(&joined));
    return with_content(message, parts);
}

/* Some templates want roles to alternate, so the text is a new turn only after the assistant's. */
static void fold_at_end(struct json_object *messages, const struct buf *text)
{
    size_t n = json_length(messages), end = n;
    while (end > 0 && !messages_have_role(messages, end - 1, "user"))
        end--;
    if (end == 0 || messages_have_role(messages, n - 1, "assistant"))
        json_object_array_add(messages, message_new("user", text));
    else
        json_object_array_put_idx(
            messages, end - 1,
            with_text(json_object_array_get_idx(messages, end - 1), text, false));
}

/* A new array without the messages that are `lost`, whose text the user's turns have instead. */
static struct json_object *fold(struct json_object *messages, const bool *lost)
{
    struct json_object *folded = json_object_new_array();
    CLEANUP(buf_free) struct buf pending = {0};
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        if (lost[i]) {
            add_text_of(&pending, message);
        } else if (pending.size > 0 && messages_have_role(messages, i, "user")) {
            json_object_array_add(folded, with_text(message, &pending, true));
            buf_truncate(&pending, 0);
        } else {
            messages_add_shared(folded, messages, i);
        }
    }
    if (pending.size > 0 || json_length(folded) == 0)
        fold_at_end(folded, &pending);
    return folded;
}

static struct json_object *with_mark(struct json_object *message, size_t index)
{
    CLEANUP(buf_free) struct buf mark = {0};
    buf_printf(&mark, MARK "%zu.", index);
    if (json_length(json_get(message, "content")) == 0)
        return with_content(message, message_string(&mark));
    struct json_object *parts = json_object_new_array();
    json_object_array_add(parts, text_part(&mark));
    return with_content(message, parts);
}

/*
 * Templates may trim, escape or edit an instruction, so its own text cannot be looked for. This
 * renders marks instead, sets `lost` where one is missing, and returns whether any is.
 */
static bool find_lost(const struct chat_template *chat, struct chat_input input, bool *lost)
{
    struct json_object *messages = input.messages;
    size_t n = json_length(messages);
    CLEANUP(json_object_putp) struct json_object *marked = json_object_new_array();
    for (size_t i = 0; i < n; i++) {
        struct json_object *message = json_object_array_get_idx(messages, i);
        lost[i] = messages_instruct(messages, i);
        json_object_array_add(marked, lost[i] ? with_mark(message, i) : json_object_get(message));
    }
    input.messages = marked;
    CLEANUP(prompt_free) struct prompt trial = {0};
    if (chat_template_render(chat, &input, &trial, &(struct error){0}) < 0)
        return false;
    const char *at = buf_string(&trial.text), *end = at + trial.text.size;
    while ((at = memmem(at, end - at, MARK, strlen(MARK)))) {
        size_t index = strtoul(at += strlen(MARK), NULL, 10);
        if (index < n)
            lost[index] = false;
    }
    return memchr(lost, true, n) != NULL;
}

/* Whether the text of the first message is in the prompt, and cannot have come from another. */
static bool shows_first(const struct prompt *prompt, struct json_object *messages)
{
    struct json_object *first = json_get(json_object_array_get_idx(messages, 0), "content");
    const char *text = json_object_get_string(first);
    size_t size = json_object_get_string_len(first);
    for (size_t i = 1; size > 0 && i < json_length(messages); i++) {
        CLEANUP(buf_free) struct buf other = {0};
        add_text_of(&other, json_object_array_get_idx(messages, i));
        if (memmem(buf_string(&other), other.size, text, size))
            return false;
    }
    const char *all = buf_string(&prompt->text);
    const char *at = size > 0 ? memmem(all, prompt->text.size, text, size) : NULL;
    return at && !memchr(prompt->trusted.data + (at - all), 1, size);
}

static size_t count_instructions(const struct json_object *messages)
{
    size_t n = 0;
    for (size_t i = 0; i < json_length(messages); i++)
        n += messages_instruct(messages, i);
    return n;
}

/* Renders, and if the template has silently dropped instructions, renders again with them folded.
 */
static int render_checked(const struct chat_template *chat, bool knows_system,
                          struct chat_input input, struct prompt *out, struct error *error)
{
    int r = chat_template_render(chat, &input, out, error);
    size_t n_instructions = r < 0 ? 0 : count_instructions(input.messages);
    if (n_instructions == 0 ||
        (knows_system && n_instructions == 1 && messages_instruct(input.messages, 0) &&
         shows_first(out, input.messages)))
        return r;
    CLEANUP(freep) bool *lost = xcalloc(json_length(input.messages), sizeof *lost);
    if (!find_lost(chat, input, lost))
        return r;
    CLEANUP(json_object_putp) struct json_object *folded = fold(input.messages, lost);
    input.messages = folded;
    prompt_free(out);
    return chat_template_render(chat, &input, out, error);
}

int fold_render(const struct chat_template *chat, bool knows_system, struct chat_input input,
                struct prompt *out, struct error *error)
{
    struct json_object *messages = input.messages;
    int r = render_checked(chat, knows_system, input, out, error);
    if (r != -EINVAL || conversation_check(messages, input.tools, &(struct error){0}) < 0)
        return r;

    /* The template has raised an error. Many allow an instruction only as the first message. */
    size_t n = json_length(messages), n_tried = 0;
    CLEANUP(freep) bool *lost = xcalloc(n, sizeof *lost);
    for (int n_kept = 1; n_kept >= 0; n_kept--) {
        size_t n_lost = 0;
        for (size_t i = n_kept; i < n; i++)
            n_lost += lost[i] = messages_instruct(messages, i);
        if (n_lost == n_tried)
            continue;
        n_tried = n_lost;
        CLEANUP(json_object_putp) struct json_object *folded = fold(messages, lost);
        input.messages = folded;
        r = render_checked(chat, knows_system, input, out, error);
        if (r != -EINVAL)
            break;
    }
    return r;
}

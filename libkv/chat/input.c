#include "libkv/chat/input.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "libkv/chat/fold.h"
#include "libkv/chat/infill.h"
#include "libkv/chat/splice.h"
#include "libkv/chat/truncate.h"

enum { TRUNCATE_ROUNDS_MAX = 100 };

size_t input_truncated_size(const struct input *input)
{
    int room = input->max_tokens ? MIN(input->max_tokens, input->context / 2) : input->context / 4;
    return input->context - MAX(room, 1);
}

static bool has_trusted_text_at(const struct prompt *prompt, size_t at, const char *text,
                                size_t size)
{
    return at + size <= prompt->text.size && memcmp(prompt->text.data + at, text, size) == 0 &&
           !memchr(prompt->trusted.data + at, 0, size);
}

/* Whether the template's own text ends with `tag`, apart from white space. */
static bool ends_with_tag(const struct prompt *prompt, const char *tag)
{
    size_t end = prompt->text.size, size = strlen(tag);
    while (end > 0 && isspace((unsigned char)prompt->text.data[end - 1]))
        end--;
    return end >= size && has_trusted_text_at(prompt, end - size, tag, size);
}

static struct chat_input adapt(const struct chat_model *model, struct chat_input chat)
{
    preamble_insert(&model->preamble, chat.messages);
    return capabilities_adapt(&model->capabilities, chat);
}

/*
 * The BOS that every chat prompt must start with, or -1. For a Hugging Face folder, the template
 * alone decides. llama.cpp adds a GGUF file's BOS itself, so exporters often take the BOS out of
 * the template.
 */
static int32_t chat_bos(const struct chat_model *model)
{
    return model->forces_bos ? tokenizer_bos(model->tokenizer) : -1;
}

/* Replaces any BOS tokens that the template starts with, and white space before them, by one. */
static void ensure_one_bos(const struct tokenizer *tokenizer, int32_t bos, struct prompt *prompt)
{
    struct prompt result = {0};
    tokenizer_decode(tokenizer, bos, false, &result.text);
    size_t size = result.text.size, start = 0;
    for (size_t at = 0; at < prompt->text.size;) {
        if (size > 0 && has_trusted_text_at(prompt, at, result.text.data, size))
            start = at += size;
        else if (prompt->trusted.data[at] && isspace((unsigned char)prompt->text.data[at]))
            at++;
        else
            break;
    }
    memset(buf_extend(&result.trusted, size), 1, size);
    buf_add(&result.text, buf_string(&prompt->text) + start, prompt->text.size - start);
    buf_add(&result.trusted, buf_string(&prompt->trusted) + start, prompt->text.size - start);
    prompt_free(prompt);
    *prompt = result;
}

static int render_text(const struct chat_model *model, const struct chat_input *adapted,
                       struct prompt *out, struct error *error)
{
    int r = fold_render(model->template, !model->capabilities.lacks_system, *adapted, out, error);
    if (r >= 0 && tokenizer_is_added(model->tokenizer, chat_bos(model)))
        ensure_one_bos(model->tokenizer, chat_bos(model), out);
    return r;
}

int input_render(const struct chat_model *model, struct chat_input chat, struct prompt *out,
                 struct error *error)
{
    chat = adapt(model, chat);
    return render_text(model, &chat, out, error);
}

static int render(const struct chat_model *model, const struct chat_input *chat,
                  struct encoded *out, size_t *n_bytes, struct error *error)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    int r = render_text(model, chat, &prompt, error);
    if (r < 0)
        return r;
    out->start = !model->has_reasoning || ends_with_tag(&prompt, REPLY_THINK_CLOSE)
                     ? REPLY_ANSWERING
                 : ends_with_tag(&prompt, REPLY_THINK_OPEN) ? REPLY_REASONING
                                                            : REPLY_UNDECIDED;
    out->tokens.n = 0;
    /* A BOS that is not an added token has no text that encodes to it. */
    if (chat_bos(model) >= 0 && !tokenizer_is_added(model->tokenizer, chat_bos(model)))
        tokens_add(&out->tokens, chat_bos(model));
    *n_bytes = prompt.text.size;
    return splice_encode(model->tokenizer, &prompt, chat->messages, &out->tokens, error);
}

/*
 * How many leading tokens `prompt` shares with a probe. The probe has the chat's first
 * `n_messages`, then a reply if `has_reply`, and then a user message that real ones are unlikely to
 * start with.
 */
static int n_shared_with_probe(const struct chat_model *model, struct chat_input chat,
                               size_t n_messages, bool has_reply, const struct tokens *prompt)
{
    CLEANUP(messages_free) struct messages messages = {0};
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, "~");
    for (size_t i = 0; i < n_messages; i++)
        messages_add(&messages, message_ref(&chat.messages->items[i]));
    if (has_reply)
        messages_add(&messages, message_new(ROLE_ASSISTANT, &text));
    messages_add(&messages, message_new(ROLE_USER, &text));
    chat.messages = &messages;

    struct encoded probe = {0};
    size_t n = 0;
    if (render(model, &chat, &probe, &(size_t){0}, &(struct error){0}) >= 0)
        while (n < MIN(probe.tokens.n, prompt->n) && probe.tokens.ids[n] == prompt->ids[n])
            n++;
    tokens_free(&probe.tokens);
    return (int)n;
}

/* Templates rewrite history, as by dropping old reasoning, so only rendering shows what stays. */
static void find_branches(const struct chat_model *model, const struct chat_input *chat,
                          struct encoded *out)
{
    size_t n = 0;
    while (n < chat->messages->n && role_is_instruction(chat->messages->items[n].role))
        n++;
    out->n_system_tokens = n_shared_with_probe(model, *chat, n, false, &out->tokens);
    out->n_stable_tokens = n_shared_with_probe(model, *chat, chat->messages->n, true, &out->tokens);
}

static int render_truncated(const struct chat_model *model, const struct input *input,
                            struct chat_input chat, struct encoded *out, struct error *error)
{
    size_t n_bytes;
    int r = render(model, &chat, out, &n_bytes, error);
    size_t n_whole = out->tokens.n, wanted = input_truncated_size(input), context = input->context;
    if (r < 0 || !input->truncate || n_whole < context)
        return r;

    /*
     * Each round drops old turns or, once none can go, cuts the longest text. Keeping the question
     * matters more than room for the reply, so a text is cut below `n_least` only to fit at all.
     */
    size_t n_least = wanted / 2;
    for (int round = 0; r >= 0 && out->tokens.n > wanted && round < TRUNCATE_ROUNDS_MAX; round++) {
        size_t excess = out->tokens.n - wanted;
        if (truncate_turns(chat.messages, input->keep, excess * n_bytes / out->tokens.n / 2) ||
            truncate_longest_text(model->tokenizer, chat.messages, input->keep, excess, n_least))
            r = render(model, &chat, out, &n_bytes, error);
        else if (out->tokens.n < context || (n_least /= 2) < TRUNCATE_TEXT_MIN)
            break;
    }
    out->n_truncated = n_whole - MIN(n_whole, out->tokens.n);
    return r;
}

static int encode_chat(const struct chat_model *model, const struct input *input,
                       struct encoded *out, struct error *error)
{
    struct chat_input chat = adapt(model, input->chat);
    int r = render_truncated(model, input, chat, out, error);
    if (r >= 0 && input->finds_branches && out->tokens.n < (size_t)input->context)
        find_branches(model, &chat, out);
    return r;
}

static int encode_plain(const struct chat_model *model, const struct input *input,
                        struct encoded *out, struct error *error)
{
    struct tokens *tokens = &out->tokens;
    int32_t bos = tokenizer_bos(model->tokenizer);
    out->start = REPLY_CONTINUING;
    for (size_t i = 0; input->ids && i < input->ids->n; i++)
        tokens_add(tokens, input->ids->ids[i]);
    if (input->text) {
        if (bos >= 0)
            tokens_add(tokens, bos);
        int r =
            tokenizer_encode(model->tokenizer, input->text, input->text_size, NULL, tokens, error);
        if (r < 0)
            return r;
        if (bos >= 0 && tokens->n > 1 && tokens->ids[1] == bos)
            memmove(tokens->ids, tokens->ids + 1, --tokens->n * sizeof *tokens->ids);
    }

    if (input->truncate && tokens->n >= (size_t)input->context) {
        size_t n_whole = tokens->n;
        truncate_tokens(model->tokenizer, input->text, input->text_size, input->keep,
                        tokens->ids[0] == bos, input_truncated_size(input), tokens);
        out->n_truncated = n_whole - tokens->n;
    }
    return 0;
}

static const char *context_advice(const struct context_limits *limits, const struct input *input)
{
    if (input->context >= limits->context)
        return limits->has_num_ctx ? ", or raise num_ctx in its Modelfile" : "";
    if (!input->max_tokens && input->context == limits->max_total)
        return ", or replace the max_length of its files by giving -n or max_tokens";
    return ", or raise kvserved's --context or --kv-memory";
}

static int check(const struct chat_model *model, const struct input *input,
                 const struct tokens *tokens, struct error *error)
{
    if (tokens->n == 0)
        return error_set(error, EINVAL, "the prompt is empty");
    /* Agents look for OpenAI's phrase "maximum context length" to compact their history. */
    if (tokens->n >= (size_t)input->context)
        return error_set(
            error, E2BIG,
            "the prompt has %zu tokens, and this model's maximum context length is %d tokens with "
            "the reply; shorten it%s%s",
            tokens->n, input->context,
            input->truncate ? " (truncation cuts no system message or instruction)"
                            : ", or use --truncate",
            context_advice(&model->limits, input));
    for (size_t i = 0; i < tokens->n; i++)
        if (tokens->ids[i] < 0 || tokens->ids[i] >= model->n_embeddings)
            return error_set(error, EINVAL, "the token id %d is outside the model's %d",
                             tokens->ids[i], model->n_embeddings);
    return 0;
}

int input_encode(const struct chat_model *model, const struct input *input, struct encoded *out,
                 struct error *error)
{
    *out = (struct encoded){0};
    if (json_length(input->keep) > TRUNCATE_KEEP_MAX)
        return error_set(error, EINVAL, "keep may have at most %d strings", TRUNCATE_KEEP_MAX);
    int r = input->chat.messages ? encode_chat(model, input, out, error)
            : input->suffix      ? infill_encode(model, input, out, error)
                                 : encode_plain(model, input, out, error);
    if (r >= 0)
        r = check(model, input, &out->tokens, error);
    if (r < 0)
        tokens_free(&out->tokens);
    return r;
}

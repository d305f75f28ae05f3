#include "model/input.h"

#include <ctype.h>
#include <errno.h>

#include "base/alloc.h"
#include "base/utf8.h"

static size_t truncated_size(const struct input *input)
{
    int room = input->max_tokens ? MIN(input->max_tokens, input->context / 2) : input->context / 4;
    return input->context - MAX(room, 1);
}

/* Whether the template's own text ends with `tag`, apart from white space. */
static bool ends_with_tag(const struct prompt *prompt, const char *tag)
{
    size_t end = prompt->text.size, size = strlen(tag);
    while (end > 0 && isspace((unsigned char)prompt->text.data[end - 1]))
        end--;
    return end >= size && memcmp(prompt->text.data + end - size, tag, size) == 0 &&
           !memchr(prompt->trusted.data + end - size, 0, size);
}

static int render(const struct model *model, const struct chat_input *chat, struct encoded *out,
                  size_t *n_bytes, struct error *error)
{
    CLEANUP(prompt_free) struct prompt prompt = {0};
    int r = chat_render(model->chat, chat, &prompt, error);
    if (r < 0)
        return r;
    out->start = !model->reasons || ends_with_tag(&prompt, REPLY_THINK_CLOSE) ? REPLY_ANSWERING
                 : ends_with_tag(&prompt, REPLY_THINK_OPEN)                   ? REPLY_REASONING
                                                                              : REPLY_UNDECIDED;
    out->tokens.n = 0;
    *n_bytes = prompt.text.size;
    return tokenizer_encode(model->tokenizer, buf_string(&prompt.text), prompt.text.size,
                            buf_string(&prompt.trusted), &out->tokens, error);
}

static bool has_role(const struct json_object *messages, size_t index, const char *role)
{
    const char *own = json_get_string(json_object_array_get_idx(messages, index), "role");
    return own && strcmp(own, role) == 0;
}

/* Drops the oldest whole turns, about `n_bytes` of them, but never the instructions or the last. */
static bool drop_turns(struct json_object *messages, size_t n_bytes)
{
    size_t n = json_length(messages), first = 0, dropped = 0;
    while (first < n &&
           (has_role(messages, first, "system") || has_role(messages, first, "developer")))
        first++;
    size_t end = first;
    for (size_t i = first; i < n; i++) {
        if (i > first && has_role(messages, i, "user")) {
            if (end > first && dropped > n_bytes)
                break;
            end = i;
        }
        dropped += strlen(json_object_to_json_string(json_object_array_get_idx(messages, i)));
    }
    return end > first && json_object_array_del_idx(messages, first, end - first) == 0;
}

static struct json_object *longer(struct json_object *a, struct json_object *b)
{
    return json_object_get_string_len(b) > json_object_get_string_len(a) ? b : a;
}

/* Cuts about `n_bytes` from the start of the longest text, since instructions tend to come last. */
static bool cut_longest(struct json_object *messages, size_t n_bytes)
{
    struct json_object *longest = NULL;
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *content = json_get(json_object_array_get_idx(messages, i), "content");
        longest = longer(longest, content);
        for (size_t j = 0; j < json_length(content); j++)
            longest = longer(longest, json_get(json_object_array_get_idx(content, j), "text"));
    }
    size_t size = json_object_get_string_len(longest);
    if (size < 2)
        return false;
    /* The estimate is rough, so leave some to measure again. */
    size_t cut = MAX(MIN(n_bytes, size - size / 8 - 1), 1);
    const char *text = json_object_get_string(longest);
    while (cut < size && utf8_is_continuation(text[cut]))
        cut++;
    CLEANUP(freep) char *rest = xmemdup(text + cut, size - cut);
    return json_object_set_string_len(longest, rest, (int)(size - cut));
}

static int encode_chat(const struct model *model, const struct input *input, struct encoded *out,
                       struct error *error)
{
    size_t n_bytes;
    int r = render(model, &input->chat, out, &n_bytes, error);
    size_t n_whole = out->tokens.n, wanted = truncated_size(input);
    if (r < 0 || !input->truncate || n_whole < (size_t)input->context)
        return r;

    for (int round = 0; r >= 0 && out->tokens.n > wanted && round < 64; round++) {
        size_t excess = DIV_UP((out->tokens.n - wanted) * n_bytes, out->tokens.n);
        if (!drop_turns(input->chat.messages, excess) && !cut_longest(input->chat.messages, excess))
            break;
        r = render(model, &input->chat, out, &n_bytes, error);
    }
    out->n_truncated = n_whole - MIN(n_whole, out->tokens.n);
    return r;
}

static int encode_plain(const struct model *model, const struct input *input, struct encoded *out,
                        struct error *error)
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
        size_t n_kept = tokens->ids[0] == bos, wanted = truncated_size(input);
        out->n_truncated = tokens->n - wanted;
        memmove(tokens->ids + n_kept, tokens->ids + n_kept + out->n_truncated,
                (wanted - n_kept) * sizeof *tokens->ids);
        tokens->n = wanted;
    }
    return 0;
}

static int check(const struct model *model, const struct input *input, const struct tokens *tokens,
                 struct error *error)
{
    if (tokens->n == 0)
        return error_set(error, EINVAL, "the prompt is empty");
    if (tokens->n >= (size_t)input->context)
        return error_set(
            error, E2BIG,
            "the prompt has %zu tokens, and the context of %d must hold the reply too; "
            "shorten it%s%s",
            tokens->n, input->context, input->truncate ? "" : ", or use --truncate",
            input->context < model->config.context
                ? ", or raise kvserved's --context or --kv-memory"
                : "");
    for (size_t i = 0; i < tokens->n; i++)
        if (tokens->ids[i] < 0 || tokens->ids[i] >= model->config.n_vocab)
            return error_set(error, EINVAL, "the token id %d is outside the model's %d",
                             tokens->ids[i], model->config.n_vocab);
    return 0;
}

int input_encode(const struct model *model, const struct input *input, struct encoded *out,
                 struct error *error)
{
    *out = (struct encoded){0};
    int r = input->chat.messages ? encode_chat(model, input, out, error)
                                 : encode_plain(model, input, out, error);
    if (r >= 0)
        r = check(model, input, &out->tokens, error);
    if (r < 0)
        tokens_free(&out->tokens);
    return r;
}

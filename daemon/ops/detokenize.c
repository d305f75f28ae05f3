/* `detokenize`: the text of some token ids. The request's state is that text. */
#include <errno.h>

#include "common/base/encoding.h"
#include "daemon/request/prepare.h"

static const struct param keys[] = {
    {"tokens", PARAM_TOKEN_IDS, .one_of = true},
    MODEL_KEY,
    {0},
};

static int decode(struct request *request, struct error *error)
{
    const struct tokenizer *tokenizer = request_chat_model(request)->tokenizer;
    struct buf *text = request->state;
    CLEANUP(tokens_free) struct tokens tokens = {0};
    CLEANUP(buf_free) struct buf bytes = {0};
    params_tokens(&request->params, "tokens", &tokens);
    for (size_t i = 0; i < tokens.n; i++) {
        if (tokens.ids[i] >= tokenizer_size(tokenizer))
            return error_set(error, EINVAL, "the token id %d is outside the tokenizer's %d",
                             tokens.ids[i], tokenizer_size(tokenizer));
        tokenizer_decode(tokenizer, tokens.ids[i], i == 0, &bytes);
        encoding_drain_utf8(&bytes, text, i == tokens.n - 1);
        if (text->size > CHAT_PROMPT_MAX)
            return error_set(error, E2BIG, "the text is over the limit of %d bytes",
                             CHAT_PROMPT_MAX);
    }
    return 0;
}

static void answer(struct request *request)
{
    const struct buf *text = request->state;
    struct writer done;
    request_begin(request, &done, "done");
    writer_text(&done, "text", text->data, text->size);
    request_answer(request, &done);
}

static void destroy(struct request *request)
{
    buf_free(request->state);
}

const struct operation detokenize_op = {
    .name = "detokenize",
    .keys = keys,
    .state_size = sizeof(struct buf),
    .destroy = destroy,
    .need = NEED_TOKENIZER,
    .prepare = decode,
    .proceed = answer,
};

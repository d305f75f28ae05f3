#include "daemon/ops/text.h"

#include <errno.h>

#include "common/base/encoding.h"

/* The ids of the longest text would not fit one frame. */
enum { IDS_PER_EVENT = 1 << 16 };

static int prepare_tokenize(struct request *request, struct error *error)
{
    msgpack_object_str text = request->params.values[PARAM_TEXT]->via.str;
    return tokenizer_encode(request->served->model->tokenizer, text.ptr ?: "", text.size, NULL,
                            &request->prepared.encoded.tokens, error);
}

static void send_tokens(struct request *request)
{
    const struct tokens *tokens = &request->prepared.encoded.tokens;
    struct recipient to = request_recipient(request);
    struct writer writer;
    for (size_t i = 0; i < tokens->n; i += IDS_PER_EVENT) {
        connection_begin(&writer, to, "token");
        writer_ints(&writer, "tokens", tokens->ids + i, MIN(tokens->n - i, IDS_PER_EVENT));
        connection_send(to, &writer);
    }
    connection_begin(&writer, to, "done");
    writer_unsigned(&writer, "count", tokens->n);
    int32_t bos = tokenizer_bos(request->served->model->tokenizer);
    if (bos >= 0)
        writer_int(&writer, "bos", bos);
    else
        writer_null(&writer, "bos");
    request_answer(request, &writer);
}

static int prepare_detokenize(struct request *request, struct error *error)
{
    const struct tokenizer *tokenizer = request->served->model->tokenizer;
    CLEANUP(tokens_free) struct tokens tokens = {0};
    CLEANUP(buf_free) struct buf bytes = {0};
    params_tokens(&request->params, &tokens);
    for (size_t i = 0; i < tokens.n; i++) {
        if (tokens.ids[i] >= tokenizer_size(tokenizer))
            return error_set(error, EINVAL, "the token id %d is outside the tokenizer's %d",
                             tokens.ids[i], tokenizer_size(tokenizer));
        tokenizer_decode(tokenizer, tokens.ids[i], i == 0, &bytes);
        encoding_drain_utf8(&bytes, &request->prepared.text, i == tokens.n - 1);
        if (request->prepared.text.size > CHAT_PROMPT_MAX)
            return error_set(error, E2BIG, "the text is over the limit of %d bytes",
                             CHAT_PROMPT_MAX);
    }
    return 0;
}

static int prepare_template(struct request *request, struct error *error)
{
    CLEANUP(chat_input_free) struct chat_input input = {0};
    const struct model *model = request->served->model;
    struct prompt prompt = {0};
    int r = params_chat(&request->params, &input, error);
    if (r >= 0)
        r = input_render(model, input, &prompt, error);
    request->prepared.text = prompt.text;
    buf_free(&prompt.trusted);
    return r;
}

static void send_text(struct request *request)
{
    struct writer writer;
    connection_begin(&writer, request_recipient(request), "done");
    writer_text(&writer, "text", request->prepared.text.data, request->prepared.text.size);
    request_answer(request, &writer);
}

const struct request_class text_tokenize_class = {NEED_TEXT, prepare_tokenize,
                                                  .proceed = send_tokens};
const struct request_class text_detokenize_class = {NEED_TEXT, prepare_detokenize,
                                                    .proceed = send_text};
const struct request_class text_template_class = {NEED_TEXT, prepare_template,
                                                  .proceed = send_text};

/* `tokenize`: a text's token ids. */
#include "daemon/request/prepare.h"

/* The ids of the longest text would not fit one frame. */
enum { IDS_PER_EVENT = 1 << 16 };

static const struct param keys[] = {
    {"text", PARAM_TEXT, .one_of = true},
    MODEL_KEY,
    {0},
};

static int encode(struct request *request, struct error *error)
{
    size_t size;
    const char *text = params_text(&request->params, "text", &size);
    return tokenizer_encode(request_chat_model(request)->tokenizer, text, size, NULL,
                            &request->prep->prompt.tokens, error);
}

static void answer(struct request *request)
{
    const struct tokens *tokens = &request->prep->prompt.tokens;
    struct writer writer;
    for (size_t i = 0; i < tokens->n; i += IDS_PER_EVENT) {
        request_begin(request, &writer, "token");
        writer_ints(&writer, "tokens", tokens->ids + i, MIN(tokens->n - i, IDS_PER_EVENT));
        request_send(request, &writer);
    }
    request_begin(request, &writer, "done");
    writer_unsigned(&writer, "count", tokens->n);
    int32_t bos = tokenizer_bos(request_chat_model(request)->tokenizer);
    if (bos >= 0)
        writer_int(&writer, "bos", bos);
    else
        writer_null(&writer, "bos");
    request_answer(request, &writer);
}

const struct operation tokenize_op = {
    .name = "tokenize",
    .keys = keys,
    .need = NEED_TOKENIZER,
    .prepare = encode,
    .proceed = answer,
};

/* `template`: the prompt that the chat template makes of a conversation. The request's state is
 * that text. */
#include "daemon/request/chat_params.h"
#include "daemon/request/prepare.h"

static const struct param keys[] = {
    CHAT_KEYS,
    MODEL_KEY,
    {0},
};

static int render(struct request *request, struct error *error)
{
    struct buf *text = request->state;
    CLEANUP(chat_input_free) struct chat_input chat = {0};
    struct prompt prompt = {0};
    int r = chat_params_read(&request->params, &chat, error);
    if (r >= 0)
        r = input_render(request_chat_model(request), chat, &prompt, error);
    *text = prompt.text;
    buf_free(&prompt.trusted);
    return r;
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

const struct operation template_op = {
    .name = "template",
    .keys = keys,
    .check = chat_params_check,
    .state_size = sizeof(struct buf),
    .destroy = destroy,
    .need = NEED_TOKENIZER,
    .prepare = render,
    .proceed = answer,
};

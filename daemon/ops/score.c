/* `score`: the logprob of each of a text's tokens, for measuring perplexity. */
#include <errno.h>

#include "daemon/request/generation.h"

static const struct param keys[] = {
    {"tokens", PARAM_TOKEN_IDS, .one_of = true},
    MODEL_KEY,
    PRIORITY_KEY,
    {0},
};

static int prepare(struct request *request, struct error *error)
{
    CLEANUP(tokens_free) struct tokens ids = {0};
    params_tokens(&request->params, "tokens", &ids);
    int context = request->served->runner->info.context;
    if (ids.n < 2 || ids.n > (size_t)context)
        return error_set(error, ids.n < 2 ? EINVAL : E2BIG,
                         "score takes from 2 tokens to the context's %d, not %zu", context, ids.n);
    struct input input = {.ids = &ids, .context = context + 1}; /* No room is left for a reply. */
    return input_encode(request_chat_model(request), &input, &request->prep->prompt, error);
}

static void answer(struct request *request)
{
    const struct generation *generation = request->generation;
    if (generation->result.finish != FINISH_STOP) {
        request_send_finish(request, generation->result.finish);
        request_end(request);
        return;
    }
    struct writer done;
    request_begin(request, &done, "done");
    writer_string(&done, "model", request->served->name);
    writer_open_array(&done, "logprobs");
    for (size_t i = 0; i < generation->tokens.n; i++)
        writer_double(&done, NULL, generation->logprobs[i]);
    writer_close(&done);
    request_answer(request, &done);
}

static void proceed(struct request *request)
{
    generation_submit(request, (struct job_spec){.sampling = SAMPLING_NEUTRAL, .score = true},
                      answer);
}

const struct operation score_op = {
    .name = "score",
    .keys = keys,
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cancelled = request_send_finish,
};

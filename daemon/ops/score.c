#include "daemon/ops/score.h"

#include <errno.h>

static int prepare(struct request *request, struct error *error)
{
    CLEANUP(tokens_free) struct tokens ids = {0};
    params_tokens(&request->params, &ids);
    int context = request->served->runner->info.context;
    if (ids.n < 2 || ids.n > (size_t)context)
        return error_set(error, ids.n < 2 ? EINVAL : E2BIG,
                         "score takes from 2 tokens to the context's %d, not %zu", context, ids.n);
    struct input input = {.ids = &ids, .context = context + 1}; /* There is no reply to hold. */
    return input_encode(request->served->model, &input, &request->prepared.encoded, error);
}

static void answer(struct request *request)
{
    const struct generation *generation = &request->generation;
    if (generation->result.finish != FINISH_STOP) {
        request_send_finish(request, generation->result.finish);
        request_end(request);
        return;
    }
    struct writer done;
    connection_begin(&done, request_recipient(request), "done");
    writer_string(&done, "model", request->served->name);
    writer_open_array(&done, "logprobs");
    for (size_t i = 0; i < generation->tokens.n; i++)
        writer_double(&done, NULL, generation->logprobs[i]);
    writer_close(&done);
    request_answer(request, &done);
}

static void proceed(struct request *request)
{
    request_submit(request, &(struct job_spec){.sampling = SAMPLING_NEUTRAL, .score = true},
                   answer);
}

const struct request_class score_class = {
    .need = NEED_WEIGHTS,
    .prepare = prepare,
    .proceed = proceed,
    .send_cut_short = request_send_finish,
};

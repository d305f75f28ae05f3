#include "daemon/sessions/session_model.h"

#include "common/base/alloc.h"
#include "daemon/sessions/affinity.h"
#include "libkv/session/prompt.h"

static void refuse_missing_model(struct request *request)
{
    const struct session_op *op = request->state;
    struct error error;
    int r = affinity_missing_error(&op->session, request->work.error.message, &error);
    request_fail(request, r, error.message);
}

static void find_model(struct request *request)
{
    const struct session_op *op = request->state;
    struct preparation *prep = request->prep;
    const char *sessions_own = op->model_alias ?: op->session.model;
    if (op->keeps_model && !prep->on_missing_model)
        prep->on_missing_model = refuse_missing_model;
    if (!prep->model_name)
        prep->model_name = xstrdup(sessions_own ?: models_default_name(request->daemon->models));
    prep->load = session_op_load;
    request_find_model(request);
}

/* A shared daemon may now serve the session's files under another name. It compares the stored path
 * with those of its own models, and never opens that path. */
static void find_shared_model(struct request *request)
{
    struct session_op *op = request->state;
    op->model_alias = xstrdup(op->session.model_path);
    if (models_permit(request->daemon->models, &op->model_alias, &(struct error){0}) < 0)
        free(TAKE(op->model_alias));
    find_model(request);
}

void session_find_model(struct request *request)
{
    const struct session_op *op = request->state;
    if (op->keeps_model && op->session.model_path && request->daemon->options->shared)
        request_await_startup(request, find_shared_model);
    else
        find_model(request);
}

int session_check_model(const struct request *request, struct error *error)
{
    const struct session_op *op = request->state;
    return op->keeps_model ? affinity_check(&op->session, request->served->model->path, error) : 0;
}

void session_adopt_model(struct request *request)
{
    struct session_op *op = request->state;
    struct session *session = &op->session;
    free(session->model_path);
    session->model_path = xstrdup(request->served->model->path);
    if (!op->keeps_model || request->daemon->options->shared) {
        free(session->model);
        session->model = xstrdup(request->prep->model_name);
    }
}

int session_prepare_prefix(struct request *request, struct error *error)
{
    struct session_op *op = request->state;
    struct input input = {.context = request->served->runner->info.context, .truncate = true};
    int r = session_check_model(request, error);
    if (r >= 0)
        r = prompt_for_prefix(request_chat_model(request), &op->transcript, input,
                              &request->prep->prompt.tokens, error);
    transcript_unload(&op->transcript);
    return r;
}

size_t session_page_keys(const struct request *request, struct keys *local, struct keys *exported)
{
    const struct runner *runner = request->served->runner;
    const struct tokens *tokens = &request->prep->prompt.tokens;
    struct chain chain = {runner->root, request->tenant->account.id, CHAIN_PUBLIC};
    size_t n_public;
    *exported = groups_resume_keys(&runner->info.layout, &chain, tokens, &n_public);
    chain.n_public = published_pages(&request->served->published, tokens);
    *local = groups_resume_keys(&runner->info.layout, &chain, tokens, &n_public);
    return n_public;
}

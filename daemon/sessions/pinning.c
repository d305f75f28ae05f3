#include "daemon/sessions/pinning.h"

#include <errno.h>

#include "common/base/units.h"
#include "daemon/core/log.h"
#include "daemon/net/convert.h"

bool pin_may_fit(struct request *request)
{
    const struct runner_info *info = &request->served->runner->info;
    int n_tokens = (int)request->prep->prompt.tokens.n, boundary = n_tokens / PAGE_TOKENS;
    size_t n_pages = DIV_UP(n_tokens, PAGE_TOKENS);
    if (groups_need_snapshots(&info->layout))
        n_pages = groups_snapshot_pages(&info->layout, boundary) +
                  (groups_have_full_attention(&info->layout) ? boundary : 0);
    size_t bytes = n_pages * info->page_bytes;
    struct pin_excess *excess = &request->generation->result.refused_pin;
    *excess = pins_check(&request->tenant->account, bytes, bytes, info->pin_bytes);
    return excess->bytes == 0;
}

bool pin_was_taken(const struct request *request)
{
    const struct job_result *result = &request->generation->result;
    return finish_is_complete(result->finish) && result->refused_pin.bytes == 0;
}

void pin_give_up(struct request *request)
{
    const struct job_result *result = &request->generation->result;
    if (result->refused_pin.bytes) {
        request_fail(request, -EDQUOT, pin_refusal(request).message);
        return;
    }
    request_send_finish(request, result->finish);
    request_end(request);
}

struct error pin_refusal(const struct request *request)
{
    const struct pin_excess *excess = &request->generation->result.refused_pin;
    struct error error;
    if (excess->is_own)
        error_format(&error,
                     "your pins would take %s, and your max-pinned is %s; see `kvctl cache list`",
                     units_size(excess->bytes).text, units_size(excess->limit).text);
    else
        error_format(&error,
                     "pins would take %s of the pool, and their budget is %s; see `kvctl cache "
                     "list`, or raise kvserved's --kv-pin",
                     units_size(excess->bytes).text, units_size(excess->limit).text);
    return error;
}

void pin_revoke(const struct request *request, int64_t owner)
{
    if (owner)
        request_post_cache_command(request,
                                   (struct cache_command){CACHE_COMMAND_RELEASE, .owner = owner});
}

/* The message may name a tenant's session, which a shared daemon's log must not show. */
void pin_log_failure(const struct request *request, const char *message)
{
    if (request->daemon->options->shared)
        log_error("a pin of uid %u could not be kept", request->tenant->uid);
    else
        log_error("a pin of uid %u could not be kept: %s", request->tenant->uid, message);
}

const char *pin_model_name(const struct daemon *daemon, const struct stored_pin *pin)
{
    return pin->model ?: models_default_name(daemon->models);
}

void pin_write(struct writer *writer, const struct daemon *daemon, const struct stored_pin *pin,
               size_t bytes)
{
    writer_string(writer, "name", pin->name);
    writer_bool(writer, "session", pin->is_session);
    writer_bool(writer, "published", pin->published);
    convert_path(writer, "model", pin_model_name(daemon, pin));
    writer_int(writer, "tokens", pin->n_tokens);
    writer_unsigned(writer, "bytes", bytes);
    writer_bool(writer, "resident", bytes > 0);
    if (pin->expires_ms)
        writer_int(writer, "expires_ms", pin->expires_ms);
    else
        writer_null(writer, "expires_ms");
}

int pin_list_read(struct pin_list *pins, struct store *store, struct error *error)
{
    if (!store_exists(store))
        return 0;
    store_begin(store, false);
    pins->n = store_list_pins(store, &pins->items);
    return store_end(store, error);
}

void pin_list_free(struct pin_list *pins)
{
    for (size_t i = 0; i < pins->n; i++)
        stored_pin_free(&pins->items[i]);
    free(pins->items);
}

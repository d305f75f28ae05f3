#include "daemon/models/tenant_load.h"

struct tenant_load tenant_load(const struct daemon *daemon, const struct tenant *tenant)
{
    struct engine_status engine = engine_status(daemon->engine, &tenant->account);
    struct tenant_load load = {
        .bytes = {0, engine.tiers[TIER_RAM].bytes, engine.tiers[TIER_DISK].bytes}};
    list_for_each (struct served_model, served, models_list(daemon->models), link) {
        if (!served->runner)
            continue;
        struct runner_status status =
            engine_runner_status(daemon->engine, served->runner, &tenant->account);
        load.n_running += status.n_running;
        load.n_waiting += status.n_waiting;
        load.bytes[TIER_POOL] += status.pages.committed * served->runner->info.page_bytes;
    }
    return load;
}

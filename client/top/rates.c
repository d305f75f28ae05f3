#include "client/top/rates.h"

#include <math.h>

#include "client/common/connect.h"

struct counts {
    int64_t prompt, cached, output;
};

static int64_t growth(const kvc_value *before, const kvc_value *now, const char *key)
{
    return MAX(int_of(now, key) - int_of(before, key), 0);
}

int64_t rates_period_ms(struct period period)
{
    return MAX(growth(period.before, period.now, "uptime_ms"), 1);
}

static double per_second(struct period period, int64_t count)
{
    return 1e3 * (double)count / (double)rates_period_ms(period);
}

static const kvc_value *find_tenant(const kvc_value *status, int64_t uid)
{
    const kvc_value *tenants = kvc_value_get(status, "tenants");
    for (size_t i = 0; i < kvc_value_size(tenants); i++)
        if (int_of(kvc_value_at(tenants, i), "uid") == uid)
            return kvc_value_at(tenants, i);
    return NULL;
}

static void add_tenant(struct counts *counts, struct period period, const kvc_value *tenant)
{
    const kvc_value *before = find_tenant(period.before, int_of(tenant, "uid"));
    counts->prompt += growth(before, tenant, "prompt_tokens");
    counts->cached += growth(before, tenant, "cached_tokens");
    counts->output += growth(before, tenant, "output_tokens");
}

static struct rates rates_of(struct period period, struct counts counts)
{
    return (struct rates){
        per_second(period, counts.prompt), per_second(period, counts.output),
        counts.prompt ? (double)MIN(counts.cached, counts.prompt) / (double)counts.prompt : NAN};
}

struct rates rates_of_tenant(struct period period, const kvc_value *tenant)
{
    struct counts counts = {0};
    add_tenant(&counts, period, tenant);
    return rates_of(period, counts);
}

struct rates rates_of_all(struct period period)
{
    struct counts counts = {0};
    const kvc_value *tenants = kvc_value_get(period.now, "tenants");
    for (size_t i = 0; i < kvc_value_size(tenants); i++)
        add_tenant(&counts, period, kvc_value_at(tenants, i));
    return rates_of(period, counts);
}

double rates_steps(struct period period)
{
    return per_second(period, growth(period.before, period.now, "steps"));
}

double rates_busy(struct period period)
{
    const kvc_value *gpu = kvc_value_get(period.now, "device");
    int64_t busy_ms = growth(kvc_value_get(period.before, "device"), gpu, "busy_ms");
    /* A step counts when it ends, though it may have started in the period before. */
    return gpu ? MIN(per_second(period, busy_ms) / 1e3, 1) : NAN;
}

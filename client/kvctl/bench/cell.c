#include "client/kvctl/bench/cell.h"

#include <stdio.h>

const char *const workload_names[] = {"fixed", "mixed", "prefix", "chat", "pressure", NULL};
const char *const baseline_names[] = {"no-reuse", "serial", "static", "no-cache", NULL};

const struct technique techniques[] = {
    [BASELINE_NO_REUSE] = {"KV reuse", "recomputing for each token"},
    [BASELINE_SERIAL] = {"Batching", "one request at a time"},
    [BASELINE_STATIC] = {"Continuous batching", "static batches"},
    [BASELINE_NO_CACHE] = {"Prefix cache", "no prefix cache"},
};

bool cell_equal(struct cell a, struct cell b)
{
    return a.workload == b.workload && a.context == b.context && a.concurrency == b.concurrency &&
           a.rate == b.rate && a.baseline == b.baseline;
}

bool cell_shares_prefixes(struct cell cell)
{
    return cell.workload == WORK_PREFIX || cell.workload == WORK_CHAT;
}

bool cell_makes_sense(struct cell cell)
{
    bool is_plain = cell.workload == WORK_FIXED || cell.workload == WORK_MIXED;
    switch (cell.baseline) {
    case BASELINE_NO_REUSE:
        return is_plain;
    case BASELINE_SERIAL:
    case BASELINE_STATIC:
        return is_plain && cell.concurrency > 1;
    case BASELINE_NO_CACHE:
        return cell_shares_prefixes(cell);
    case BASELINE_NONE:
        break;
    }
    return true;
}

struct cell_name cell_name(struct cell cell)
{
    char rate[24] = "";
    if (cell.rate > 0)
        snprintf(rate, sizeof rate, " %g/s", cell.rate);
    const char *baseline = baseline_names[cell.baseline];
    struct cell_name name;
    snprintf(name.text, sizeof name.text, "%s %dx%d%s%s%s", workload_names[cell.workload],
             cell.context, cell.concurrency, rate, baseline ? " " : "", baseline ?: "");
    return name;
}

#include "kernels/cuda/profile.h"

#include <assert.h>

#include "common/base/alloc.h"

struct profile {
    struct total {
        const char *name;
        uint64_t n_calls;
        double ms;
    } totals[32];
    int n_marks, n_events;
    struct mark {
        cudaEvent_t event;
        const char *name;
    } marks[];
};

int profile_new(int n_launches, struct profile **out, struct error *error)
{
    struct profile *profile = *out =
        xcalloc(1, sizeof *profile + (n_launches + 1) * sizeof *profile->marks);
    for (; profile->n_events <= n_launches; profile->n_events++)
        TRY_CUDA(cudaEventCreate(&profile->marks[profile->n_events].event));
    return 0;
}

void profile_free(struct profile *profile, backend_report *report)
{
    if (!profile)
        return;
    for (const struct total *total = profile->totals; total->name; total++)
        report(total->name, total->n_calls, total->ms);
    for (int i = 0; i < profile->n_events; i++)
        cudaEventDestroy(profile->marks[i].event);
    free(profile);
}

int profile_mark(struct profile *profile, const char *name, cudaStream_t stream,
                 struct error *error)
{
    struct mark *mark = &profile->marks[profile->n_marks++];
    mark->name = name;
    TRY_CUDA(cudaEventRecord(mark->event, stream));
    return 0;
}

int profile_collect(struct profile *profile, struct error *error)
{
    for (const struct mark *mark = profile->marks + 1; mark < profile->marks + profile->n_marks;
         mark++) {
        float ms;
        TRY_CUDA(cudaEventElapsedTime(&ms, mark[-1].event, mark->event));
        struct total *total = profile->totals;
        while (total->name && strcmp(total->name, mark->name) != 0)
            total++;
        assert(total + 1 < profile->totals + ARRAY_SIZE(profile->totals));
        *total = (struct total){mark->name, total->n_calls + 1, total->ms + ms};
    }
    profile->n_marks = 0;
    return 0;
}

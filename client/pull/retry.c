#include "client/pull/retry.h"

#include <inttypes.h>
#include <poll.h>

#include "common/base/clock.h"

enum { FIRST_PAUSE_MS = 250, DOUBLINGS_MAX = 5, OUTAGE_MAX_S = 60 };
/* One stalled attempt can take half of OUTAGE_MAX_S, so attempts are counted as well. */
enum { ATTEMPTS_MIN = 5 };
/* Three of the hub's rate limit windows. */
enum { ASKED_TOTAL_MAX_S = 15 * 60 };

static void pause_ms(int64_t ms, struct progress *progress, const struct error *cause)
{
    progress_note(progress, "%s; trying again in %g s", cause->message, (double)ms / 1000);
    poll(NULL, 0, (int)ms);
}

static bool wait_as_asked(struct retry *retry, int64_t asked_s, struct progress *progress,
                          struct error *error)
{
    if (asked_s > ASKED_TOTAL_MAX_S - retry->asked_total_s) {
        struct error cause = *error;
        error_format(error, "%s, and asks for a wait of %" PRId64 " s; pull again then to resume",
                     cause.message, asked_s);
        return false;
    }
    *retry = (struct retry){.asked_total_s = retry->asked_total_s + asked_s};
    pause_ms(asked_s * 1000, progress, error);
    return true;
}

bool retry_wait(struct retry *retry, int64_t asked_s, struct progress *progress,
                struct error *error)
{
    if (asked_s > 0)
        return wait_as_asked(retry, asked_s, progress, error);
    if (retry->n_failures++ == 0)
        retry->outage_start_ns = clock_ns();
    int64_t outage_s = (clock_ns() - retry->outage_start_ns) / NS_PER_S;
    if (outage_s >= OUTAGE_MAX_S && retry->n_failures >= ATTEMPTS_MIN) {
        struct error cause = *error;
        error_format(error, "%s; gave up after %" PRId64 " s, so pull again later to resume",
                     cause.message, outage_s);
        return false;
    }
    pause_ms(FIRST_PAUSE_MS << MIN(retry->n_failures - 1, DOUBLINGS_MAX), progress, error);
    return true;
}

/*
 * An LD_PRELOAD library in which sleeping takes no time (fake_clock.py). A poll without descriptors
 * moves the monotonic clock on, tells the test, and returns once the test has answered.
 */
#include <poll.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { NS_PER_MS = 1000 * 1000, MS_PER_S = 1000, NS_PER_S = NS_PER_MS * MS_PER_S };

static _Atomic int64_t slept_ms;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int r = (int)syscall(SYS_clock_gettime, clock, now);
    if (r == 0 && clock == CLOCK_MONOTONIC) {
        int64_t ns = now->tv_nsec + slept_ms * NS_PER_MS;
        *now = (struct timespec){now->tv_sec + ns / NS_PER_S, ns % NS_PER_S};
    }
    return r;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int poll(struct pollfd *fds, nfds_t n_fds, int timeout_ms)
{
    const char *number = getenv("FAKE_CLOCK_FD");
    if (n_fds > 0 || timeout_ms <= 0 || !number) {
        struct timespec limit = {timeout_ms / MS_PER_S, (long)(timeout_ms % MS_PER_S) * NS_PER_MS};
        return ppoll(fds, n_fds, timeout_ms < 0 ? NULL : &limit, NULL);
    }
    int fd = (int)strtol(number, NULL, 10);
    char answer;
    if (write(fd, &timeout_ms, sizeof timeout_ms) < 0 || read(fd, &answer, 1) != 1)
        abort();
    slept_ms += timeout_ms;
    return 0;
}

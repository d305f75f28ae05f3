/*
 * An LD_PRELOAD library that gives a test control of a program's monotonic clock (fake_clock.py).
 *
 * With FAKE_CLOCK_FD, sleeps are skipped. A poll without descriptors reports its timeout to the
 * test on that socket, waits for the test's answer, and advances the clock by the timeout.
 *
 * With FAKE_CLOCK_FILE, the clock is frozen until the test advances it by writing to that file.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { NS_PER_MS = 1000 * 1000, MS_PER_S = 1000, NS_PER_S = NS_PER_MS * MS_PER_S };

/* Each reading of a frozen clock adds a tick, so that spin loops end and no duration is 0. */
enum { TICK_NS = 1000 };

/* How soon an event loop notices that the test has moved the clock. */
enum { NOTICE_MS = 5 };

/* The mapped file. The time is the later of `frozen_ns` and the real time minus `lag_ns`. */
static const struct setting {
    _Atomic int64_t frozen_ns, lag_ns;
} * setting;

static _Atomic int64_t slept_ms, n_ticks;

__attribute__((constructor)) static void map_setting(void)
{
    const char *path = getenv("FAKE_CLOCK_FILE");
    if (!path)
        return;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    const struct setting *mapped = mmap(NULL, sizeof *mapped, PROT_READ, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    setting = mapped;
}

static int64_t apply_setting(int64_t real_ns)
{
    int64_t running_ns = real_ns - setting->lag_ns, frozen_ns = setting->frozen_ns;
    return running_ns > frozen_ns ? running_ns + n_ticks * TICK_NS
                                  : frozen_ns + ++n_ticks * TICK_NS;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE && clock != CLOCK_MONOTONIC_RAW)
        return (int)syscall(SYS_clock_gettime, clock, now);
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, now);
    int64_t ns = now->tv_sec * NS_PER_S + now->tv_nsec;
    ns = (setting ? apply_setting(ns) : ns) + slept_ms * NS_PER_MS;
    *now = (struct timespec){ns / NS_PER_S, ns % NS_PER_S};
    return 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int epoll_wait(int fd, struct epoll_event *events, int n_events, int timeout_ms)
{
    if (setting && timeout_ms > NOTICE_MS)
        timeout_ms = NOTICE_MS;
    return epoll_pwait(fd, events, n_events, timeout_ms, NULL);
}

/* The kernel would time an alarm by the real clock, so none is set under FAKE_CLOCK_FILE. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
unsigned alarm(unsigned seconds)
{
    struct itimerval earlier = {0};
    if (!setting)
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = seconds}, &earlier);
    return (unsigned)earlier.it_value.tv_sec;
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

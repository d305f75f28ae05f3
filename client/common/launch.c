#include "client/common/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "client/common/output.h"
#include "client/common/programs.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"

#define IDLE_EXIT "10m"

enum { READY_FD = 3, LOG_MAX = 1 << 20, LOCK_RETRY_MS = 10 };

/* Daemonises the child. It inherits none of the caller's descriptors, so no pipe waits on it. */
static _Noreturn void exec_daemon(const char *program, const char *socket,
                                  struct launch_flags flags, int log, int ready)
{
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    int null = open("/dev/null", O_RDWR);
    if (chdir("/") == 0 && dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 &&
        dup2(log, STDERR_FILENO) >= 0 && dup2(ready, READY_FD) >= 0 &&
        fcntl(READY_FD, F_SETFD, 0) >= 0) {
        closefrom(READY_FD + 1);
        execl(program, "kvserved", "--socket", socket, "--idle-exit", IDLE_EXIT, "--ready-fd", "3",
              flags.words[0], flags.words[1], (char *)NULL);
    }
    output_note("cannot run %s: %s", program, strerror(errno));
    _exit(EXIT_FAILURE);
}

static int explain_early_end(const char *log_path, struct error *error)
{
    CLEANUP(buf_free) struct buf log = {0};
    file_read(log_path, LOG_MAX, &log, error);
    buf_truncate(&log, log.size - (log.size > 0));
    const char *last_line = strrchr(buf_string(&log), '\n');
    return error_set(error, ECHILD, "%s (the log is %s)",
                     last_line ? last_line + 1 : buf_string(&log), log_path);
}

/* Returns once the daemon is listening. */
static int start_daemon(const char *socket, struct launch_flags flags, int timeout_ms,
                        struct error *error)
{
    CLEANUP(freep) char *program = programs_find_daemon();
    CLEANUP(freep) char *log_path = xasprintf("%s.log", socket);
    CLEANUP(closep)
    int log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    int ready[2];
    if (log < 0 || pipe2(ready, O_CLOEXEC) < 0)
        return error_errno(error, "cannot open %s", log_path);

    pid_t child = fork();
    if (child == 0)
        exec_daemon(program, socket, flags, log, ready[1]);
    int r = child < 0 ? error_errno(error, "cannot fork") : 0;
    close(ready[1]);
    char byte;
    if (r >= 0 && poll(&(struct pollfd){ready[0], POLLIN, 0}, 1, timeout_ms ?: -1) == 0)
        r = error_set(error, ETIMEDOUT, "timed out before it listened (the log is %s)", log_path);
    if (r >= 0 && TEMP_FAILURE_RETRY(read(ready[0], &byte, 1)) != 1)
        r = explain_early_end(log_path, error);
    close(ready[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return r;
}

int launch_lock(const char *socket, int timeout_ms, struct error *error)
{
    CLEANUP(freep) char *path = xasprintf("%s.start", socket);
    CLEANUP(closep) int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int64_t deadline_ns = clock_ns() + (int64_t)timeout_ms * NS_PER_MS;
    while (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX | (timeout_ms ? LOCK_NB : 0))) < 0) {
        if (lock < 0 || errno != EWOULDBLOCK)
            return error_errno(error, "cannot lock %s", path);
        if (clock_ns() >= deadline_ns)
            return error_set(error, ETIMEDOUT, "timed out, as another kvctl holds %s", path);
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    int held = lock;
    lock = -1;
    return held;
}

int launch_connect(kvc_client *client, const char *socket, struct launch_flags flags,
                   int timeout_ms, struct error *error)
{
    int r = kvc_connect(client, socket);
    if (r < 0 && r != -ETIMEDOUT) {
        if ((r = start_daemon(socket, flags, timeout_ms, error)) < 0)
            return r;
        r = kvc_connect(client, socket);
    }
    return r < 0 ? error_set(error, -r, "%s", kvc_error(client)) : 0;
}

#include "daemon/core/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

static bool has_journal;

/* JOURNAL_STREAM alone is no proof: a process may inherit it and have another stderr. */
static void find_journal(void)
{
    struct stat info;
    char own[64];
    if (fstat(STDERR_FILENO, &info) == 0) {
        snprintf(own, sizeof own, "%llu:%llu", (unsigned long long)info.st_dev,
                 (unsigned long long)info.st_ino);
        has_journal = strcmp(own, getenv("JOURNAL_STREAM") ?: "") == 0;
    }
}

static bool uses_journal(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_journal);
    return has_journal;
}

PRINTF(2, 0) static void write_line(int priority, const char *format, va_list args)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, args);
    if (!uses_journal() || sd_journal_send("MESSAGE=%s", text, "PRIORITY=%d", priority, NULL) < 0)
        fprintf(stderr, "kvserved: %s\n", text);
}

void log_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(LOG_INFO, format, args);
    va_end(args);
}

void log_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(LOG_ERR, format, args);
    va_end(args);
}

void log_error_message(const char *message)
{
    log_error("%s", message);
}

void log_generation(const struct generation_record *record)
{
    if (uses_journal())
        sd_journal_send("MESSAGE=%s: %zu tokens in, %zu out", record->tenant, record->n_prompt,
                        record->n_output, "PRIORITY=%d", LOG_DEBUG, "KVSERVED_TENANT=%s",
                        record->tenant, "KVSERVED_UID=%u", record->uid, "KVSERVED_MODEL=%s",
                        record->model, "KVSERVED_PROMPT_TOKENS=%zu", record->n_prompt,
                        "KVSERVED_OUTPUT_TOKENS=%zu", record->n_output, "KVSERVED_FINISH=%s",
                        record->finish, NULL);
}

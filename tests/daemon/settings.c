/*
 * Prints what kvserved's flags and file come to, for test_config.py: settings [FLAG]...
 *
 * There is a line for each setting, and then an answer to each line of stdin:
 *
 *   peer UID [GID]...    what that user is allowed, of budgets of 1000 and 2000 bytes
 *   reload               what needs a restart, now that the file has changed
 */
#include "daemon/config/settings.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/config/policy.h"

static void print_value(const struct setting *setting, const struct options *options)
{
    const void *field = (const char *)options + setting->offset;
    const struct ids *ids = field;
    switch (setting->kind) {
    case SETTING_MODEL:
        for (int i = 0; i < options->n_models; i++)
            printf("%s%s", i ? "," : "", options->models[i]);
        break;
    case SETTING_USERS:
    case SETTING_GROUPS:
        for (size_t i = 0; i < ids->n; i++)
            printf("%s%u", i ? "," : "", ids->ids[i]);
        break;
    case SETTING_SWITCH:
        printf("%d", *(const bool *)field);
        break;
    case SETTING_COUNT:
        printf("%d", *(const int *)field);
        break;
    case SETTING_DURATION:
        printf("%" PRId64, *(const int64_t *)field);
        break;
    default:
        fputs(*(const char *const *)field ?: "", stdout);
    }
}

static void print_policy(const struct options *options, char *numbers)
{
    gid_t groups[16];
    struct peer peer = {strtoul(numbers, &numbers, 10), groups, 0};
    while (*numbers == ' ' && peer.n_groups < ARRAY_SIZE(groups))
        groups[peer.n_groups++] = strtoul(numbers, &numbers, 10);
    struct quota quota = policy_quota(options, &peer, 1000, 2000);
    printf("%d %d %d %d %d %d %" PRIu64 " %" PRIu64 "\n", policy_admits(options, &peer),
           policy_is_admin(options, &peer), quota.weight, quota.n_connections, quota.n_requests,
           quota.n_sessions, quota.pinned_bytes, quota.disk_bytes);
}

static void print_changes(const struct options *options, int argc, char **argv)
{
    struct error error;
    CLEANUP(options_freep) struct options *now = NULL;
    CLEANUP(buf_free) struct buf names = {0};
    if (options_load(argc, argv, &now, &error) != 0) {
        puts(error.message);
        return;
    }
    options_list_restart_changes(options, now, &names);
    puts(buf_string(&names));
}

int main(int argc, char **argv)
{
    struct error error = {""};
    CLEANUP(options_freep) struct options *options = NULL;
    if (options_load(argc, argv, &options, &error) != 0) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (const struct setting *s = settings; s < settings + N_SETTINGS; s++) {
        if (s->scope == SCOPE_START || s->scope == SCOPE_RELOAD) {
            printf("%s=", s->name);
            print_value(s, options);
            putchar('\n');
        }
    }
    putchar('\n');

    for (char line[256]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        if (strncmp(line, "peer", 4) == 0)
            print_policy(options, line + 4);
        else
            print_changes(options, argc, argv);
    }
    return 0;
}

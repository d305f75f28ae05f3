/* Merges the settings. Flags override the file, and the file overrides the defaults. */
#include "daemon/config/options.h"

#include <errno.h>
#include <getopt.h>
#include <pthread.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/machine.h"
#include "daemon/config/reader.h"

/* getopt_long returns a setting's index plus this, so that it cannot be mistaken for a letter. */
enum { FIRST_FLAG = 256 };

static struct options *options_new(void)
{
    const struct options defaults = {
        .backend = "auto",
        .isa = "auto",
        .weights = "native",
        .kv_type = "f16",
        .eviction = "tail",
        .speculate = "auto",
        .kv_disk = "16G",
        .kv_pin = "50%",
        .kv_ttl_ms = 24 * 3600 * 1000L,
        .first_token_target_ms = 500,
        .drain_timeout_ms = file_env("NOTIFY_SOCKET") ? 30000 : 5000,
        .n_threads = machine_cpus(),
        .max_queue = OPTION_UNSET,
        .ready_fd = -1,
        .limits = LIMITS_UNSET,
    };
    return xmemdup(&defaults, sizeof defaults);
}

void options_free(struct options *options)
{
    if (!options)
        return;
    for (size_t i = 0; i < options->n_strings; i++)
        free(options->strings[i]);
    free(options->strings);
    free(options->allowed.users.ids);
    free(options->allowed.groups.ids);
    free(options->admins.users.ids);
    free(options->admins.groups.ids);
    free(options->sections);
    free(options);
}

static void print_help(void)
{
    puts("usage: kvserved [OPTION]...\n\nServes language models on a Unix socket. See "
         "kvserved(8) and kvserved.conf(5).\n");
    for (const struct setting *s = settings; s < settings + N_SETTINGS; s++)
        printf("  --%s %-*s %s\n", s->name, (int)(26 - strlen(s->name)), s->argument ?: "",
               s->help);
}

static int read_flags(int argc, char **argv, struct options *options, bool given[N_SETTINGS],
                      struct error *error)
{
    struct option table[N_SETTINGS + 1] = {0};
    for (int i = 0; i < N_SETTINGS; i++)
        table[i] =
            (struct option){settings[i].name, settings[i].argument != NULL, NULL, FIRST_FLAG + i};

    optind = 0; /* Resets getopt, for a reload. The "+" stops it permuting argv. */
    for (int found; (found = getopt_long(argc, argv, "+:", table, NULL)) >= 0;) {
        if (found == '?' && optopt > 0 && optopt < FIRST_FLAG)
            return error_set(error, EINVAL, "-%c is not an option; all start with --", optopt);
        if (found < FIRST_FLAG)
            return error_set(error, EINVAL, "%s %s", argv[optind - 1],
                             found == ':' ? "needs a value" : "is not an option");

        const struct setting *setting = &settings[found - FIRST_FLAG];
        if (setting->kind == SETTING_HELP) {
            print_help();
            return 1;
        }
        if (setting->kind == SETTING_VERSION) {
            puts("kvserved " PACKAGE_VERSION);
            return 1;
        }
        if (setting_apply(setting, optarg ?: "yes", options, &options->limits, error) < 0)
            return error_wrap(error, -EINVAL, "--%s", setting->name);
        given[found - FIRST_FLAG] = true;
    }
    if (optind < argc)
        return error_set(error, EINVAL, "'%s' is not an option; a model is given with --model",
                         argv[optind]);
    return 0;
}

static int read_file(struct options *options, const bool given[N_SETTINGS], struct error *error)
{
    if (!options->config) {
        CLEANUP(freep)
        char *path = file_xdg_path("XDG_CONFIG_HOME", ".config", "kvserved/kvserved.conf");
        if (!file_exists(path))
            return 0;
        options->config = setting_keep(options, path);
    }
    CLEANUP(options_freep) struct options *overruled = xcalloc(1, sizeof *overruled);
    return config_read(options, given, overruled, error) < 0 ? -EBADMSG : 0;
}

int options_load(int argc, char **argv, struct options **out, struct error *error)
{
    static pthread_mutex_t getopt_lock = PTHREAD_MUTEX_INITIALIZER;
    CLEANUP(options_freep) struct options *options = options_new();
    bool given[N_SETTINGS] = {0};

    pthread_mutex_lock(&getopt_lock);
    int r = read_flags(argc, argv, options, given, error);
    pthread_mutex_unlock(&getopt_lock);
    if (r != 0 || (r = read_file(options, given, error)) < 0)
        return r;

    if (options->max_queue == OPTION_UNSET)
        options->max_queue = options->shared ? 8192 : 1024;
    *out = TAKE(options);
    return 0;
}

char *options_state_dir(const struct options *options)
{
    return options->state_dir ? xstrdup(options->state_dir)
                              : file_xdg_path("XDG_STATE_HOME", ".local/state", "kvserved");
}

void options_list_restart_changes(const struct options *old, const struct options *now,
                                  struct buf *names)
{
    const char *separator = "";
    for (const struct setting *s = settings; s < settings + N_SETTINGS; s++) {
        if (s->scope == SCOPE_START && setting_differs(s, old, now)) {
            buf_printf(names, "%s%s", separator, s->name);
            separator = ", ";
        }
    }
}

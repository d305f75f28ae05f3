#include "daemon/config/settings.h"

#include <errno.h>
#include <limits.h>
#include <strings.h>

#include "common/base/alloc.h"
#include "common/base/units.h"
#include "daemon/config/account.h"

#define FIELD(kind_, name) .kind = SETTING_##kind_, .offset = offsetof(struct options, name)
#define TENANT(kind_, name) \
    .kind = SETTING_##kind_, .scope = SCOPE_TENANT, .offset = offsetof(struct limits, name)
#define LIMIT(kind_, name) TENANT(kind_, name), .is_limit = true, .max = INT_MAX
#define RANGE(min_, max_) .min = (min_), .max = (max_)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})
#define RELOADS .scope = SCOPE_RELOAD
#define FLAG_ONLY .scope = SCOPE_FLAG

const struct setting settings[] = {
    {"config", "FILE", "the settings (~/.config/kvserved/kvserved.conf, if it exists)",
     FIELD(PATH, config), FLAG_ONLY},
    {"check-config", NULL, "check the settings and find the models, and exit",
     FIELD(SWITCH, check_config), FLAG_ONLY},
    {"model", "REF", "a GGUF file, folder or pulled id; the first is the default",
     FIELD(MODEL, models), RELOADS},
    {"model-memory", "SIZE", "the most that all loaded weights may use (90%)",
     FIELD(SIZE, model_memory), RELOADS},
    {"model-idle", "DURATION", "unload a model that has been unused this long",
     FIELD(DURATION, model_idle_ms), RELOADS},
    {"socket", "PATH", "where to listen (the user's own socket)", FIELD(PATH, socket)},
    {"state-dir", "DIR", "where to keep state (~/.local/state/kvserved)", FIELD(PATH, state_dir)},
    {"backend", "NAME", "auto, cpu, cuda or ref", FIELD(CHOICE, backend),
     CHOICES("auto", "cpu", "cuda", "ref")},
    {"isa", "NAME", "the CPU's loops: auto, avx512, avx2, neon or portable", FIELD(CHOICE, isa),
     CHOICES("auto", "avx512", "avx2", "neon", "portable")},
    {"threads", "N", "threads for computing (the CPUs that it may use)", FIELD(COUNT, n_threads),
     RANGE(1, 1024)},
    {"device", "N", "which card to use (0)", FIELD(COUNT, device), RANGE(0, 1023)},
    {"weights", "FORMAT", "native, or q8_0 or q4_0 to quantise at load", FIELD(CHOICE, weights),
     CHOICES(WEIGHTS_NAMES)},
    {"context", "N", "the longest sequence (the model's, or what the pool holds)",
     FIELD(COUNT, context), RANGE(2, CONTEXT_MAX)},
    {"kv-memory", "SIZE", "the most that the KV cache may use (25%; on a card, what is free)",
     FIELD(SIZE, kv_memory)},
    {"kv-ram", "SIZE", "host memory for pages that leave the pool (0; under a card, 25%)",
     FIELD(SIZE, kv_ram)},
    {"kv-disk", "SIZE", "disk space for them (16G)", FIELD(SIZE, kv_disk)},
    {"kv-ttl", "DURATION", "how long cache keys and plain requests' pages stay on disk (24h)",
     FIELD(DURATION, kv_ttl_ms)},
    {"kv-pin", "SIZE", "how much of the pool hard pins may take (50%)", FIELD(SIZE, kv_pin)},
    {"kv-type", "TYPE", "the cache's precision: f16, q8, fp8 or nvfp4", FIELD(CHOICE, kv_type),
     CHOICES(KV_TYPE_NAMES)},
    {"eviction", "POLICY", "which cached pages go first: lru or tail", FIELD(CHOICE, eviction),
     CHOICES("lru", "tail")},
    {"first-token-target", "DURATION", "what tail eviction aims for (500ms)",
     FIELD(DURATION, first_token_target_ms)},
    {"max-seqs", "N", "sequences in one step (64; on a card 256)", FIELD(COUNT, max_seqs),
     RANGE(1, 4096)},
    {"step-tokens", "N", "the most tokens in one step (256; on a card 4096)",
     FIELD(COUNT, step_tokens), RANGE(1, 65536)},
    {"speculate", "MODE", "guess a reply's next tokens from its context: auto or off",
     FIELD(CHOICE, speculate), CHOICES("auto", "off")},
    {"max-queue", "N", "requests that may wait beyond --max-seqs (1024; shared, 8192)",
     FIELD(COUNT, max_queue), RANGE(0, 65536)},
    {"chat-template", "FILE", "a Jinja template to use in place of the models' own",
     FIELD(PATH, chat_template)},
    {"shared", NULL, "serve this machine's users, each as a tenant", FIELD(SWITCH, shared)},
    {"allow-user", "USER,...", "admit only these users, and those of --allow-group",
     FIELD(USERS, allowed.users), RELOADS},
    {"allow-group", "GROUP,...", "admit only these groups, and those of --allow-user",
     FIELD(GROUPS, allowed.groups), RELOADS},
    {"admin-user", "USER,...", "administrators, besides root and the daemon's own user",
     FIELD(USERS, admins.users), RELOADS},
    {"admin-group", "GROUP,...", "groups of administrators", FIELD(GROUPS, admins.groups), RELOADS},
    {"weight", "N", "a tenant's share of the work, against the others' (1)", TENANT(COUNT, weight),
     RANGE(1, 1000)},
    {"max-connections", "N", "a tenant's connections (unlimited; shared, 2048)",
     LIMIT(COUNT, n_connections)},
    {"max-requests", "N", "a tenant's requests in flight (unlimited; shared, 1024)",
     LIMIT(COUNT, n_requests)},
    {"max-sessions", "N", "a tenant's sessions (unlimited; shared, 10000)",
     LIMIT(COUNT, n_sessions)},
    {"max-pinned", "SIZE", "a tenant's part of --kv-pin (unlimited; shared, 50%)",
     LIMIT(SIZE, pinned)},
    {"max-disk", "SIZE", "a tenant's disk pages, and its transcripts (unlimited; shared, 8G)",
     LIMIT(SIZE, disk)},
    {"idle-exit", "DURATION", "exit after this long without a connection",
     FIELD(DURATION, idle_exit_ms), RELOADS},
    {"drain-timeout", "DURATION", "how long a stop waits for requests (5s; under systemd 30s)",
     FIELD(DURATION, drain_timeout_ms), RELOADS},
    {"ready-fd", "N", "once listening, write a newline to this descriptor", FIELD(COUNT, ready_fd),
     RANGE(3, INT_MAX), FLAG_ONLY},
    {"check-backend", NULL, "choose and check the back end as a start would, and exit",
     FIELD(SWITCH, check_backend), FLAG_ONLY},
    {"self-test", NULL, "compare the back end with ref, and exit", FIELD(SWITCH, self_test),
     FLAG_ONLY},
    {"expire", NULL, "serve nothing; remove what passes --kv-ttl until a daemon starts",
     FIELD(SWITCH, expire), FLAG_ONLY},
    {"profile", NULL, "log the time of a card's kernels on stopping", FIELD(SWITCH, profile)},
    {"help", NULL, "print this", .kind = SETTING_HELP, FLAG_ONLY},
    {"version", NULL, "print the version", .kind = SETTING_VERSION, FLAG_ONLY},
};

_Static_assert(ARRAY_SIZE(settings) == N_SETTINGS, "N_SETTINGS counts the table");

const char *setting_keep(struct options *options, const char *text)
{
    GROW(options->strings, options->strings_capacity, options->n_strings + 1);
    return options->strings[options->n_strings++] = xstrdup(text);
}

static int add_model(const char *ref, struct options *options, struct error *error)
{
    if (options->n_models == ENGINE_RUNNERS_MAX)
        return error_set(error, EINVAL, "there may be %d at most", ENGINE_RUNNERS_MAX);
    options->models[options->n_models++] = setting_keep(options, ref);
    return 0;
}

static int parse_switch(const char *text, bool *out, struct error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", NULL};
    int r = units_parse_choice(text, words, error);
    if (r < 0)
        return error_set(error, EINVAL, "'%s' is not yes or no", text);
    *out = r % 2;
    return 0;
}

int setting_apply(const struct setting *setting, const char *text, struct options *options,
                  struct limits *limits, struct error *error)
{
    void *field =
        (setting->scope == SCOPE_TENANT ? (char *)limits : (char *)options) + setting->offset;
    bool unlimited = setting->is_limit && strcasecmp(text, LIMIT_NONE) == 0;
    int64_t count = INT_MAX;
    int r = 0;
    if (!*text)
        return error_set(error, EINVAL, "it is empty");

    switch (setting->kind) {
    case SETTING_MODEL:
        return add_model(text, options, error);
    case SETTING_USERS:
    case SETTING_GROUPS:
        return account_add_list(text, setting->kind == SETTING_GROUPS, field, error);
    case SETTING_SWITCH:
        return parse_switch(text, field, error);
    case SETTING_PATH:
        *(const char **)field = setting_keep(options, text);
        return 0;
    case SETTING_CHOICE:
        if ((r = units_parse_choice(text, setting->choices, error)) >= 0)
            *(const char **)field = setting->choices[r];
        return MIN(r, 0);
    case SETTING_COUNT:
        if (!unlimited)
            r = units_parse_integer(text, setting->min, setting->max, &count, error);
        *(int *)field = (int)count;
        return r;
    case SETTING_SIZE: /* Kept as text, since the base of a percentage is not known yet. */
        *(const char **)field = unlimited ? LIMIT_NONE : setting_keep(options, text);
        return unlimited ? 0 : units_parse_size(text, 100, &(uint64_t){0}, error);
    case SETTING_DURATION:
        return units_parse_duration(text, field, error);
    case SETTING_HELP:
    case SETTING_VERSION:
        break;
    }
    return 0;
}

/* 1G equals 1024M, but a percentage never equals a number of bytes. */
static bool sizes_differ(const char *a, const char *b)
{
    uint64_t a_bytes = 0, b_bytes = 0;
    struct error ignored;
    units_parse_size(a, UINT32_MAX, &a_bytes, &ignored);
    units_parse_size(b, UINT32_MAX, &b_bytes, &ignored);
    return a_bytes != b_bytes || !strchr(a, '%') != !strchr(b, '%');
}

bool setting_differs(const struct setting *setting, const struct options *a,
                     const struct options *b)
{
    const void *x = (const char *)a + setting->offset, *y = (const char *)b + setting->offset;
    if (setting->kind == SETTING_SWITCH)
        return *(const bool *)x != *(const bool *)y;
    if (setting->kind == SETTING_COUNT)
        return *(const int *)x != *(const int *)y;
    if (setting->kind == SETTING_DURATION)
        return *(const int64_t *)x != *(const int64_t *)y;

    const char *s = *(const char *const *)x, *t = *(const char *const *)y;
    if (!s || !t)
        return s != t;
    return setting->kind == SETTING_SIZE ? sizes_differ(s, t) : strcmp(s, t) != 0;
}

/* Levenshtein distance, by dynamic programming over a single row. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t n = strlen(b);
    CLEANUP(freep) size_t *row = xcalloc(n + 1, sizeof *row);
    for (size_t j = 0; j <= n; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= n; j++) {
            size_t changed = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[n];
}

const struct setting *setting_guess(const char *name)
{
    const struct setting *nearest = NULL;
    size_t least = strlen(name) / 3 + 1;
    for (const struct setting *s = settings; s < settings + N_SETTINGS; s++) {
        size_t d = edit_distance(name, s->name);
        if (d < least && s->scope != SCOPE_FLAG) {
            nearest = s;
            least = d;
        }
    }
    return nearest;
}

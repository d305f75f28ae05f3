#include "daemon/options.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>

#include "base/machine.h"
#include "base/units.h"

enum kind { MODEL, SWITCH, TEXT, CHOICE, COUNT, SIZE, DURATION, HELP, RELEASE };

#define FIELD(name) offsetof(struct options, name)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

static const struct setting {
    const char *name, *argument, *help;
    enum kind kind;
    size_t offset;
    int min, max;
    const char *const *choices;
} settings[] = {
    {"model", "REF", "a model folder or a pulled hub id; the first is the default", .kind = MODEL},
    {"socket", "PATH", "where to listen (the user's own socket)", TEXT, .offset = FIELD(socket)},
    {"state-dir", "DIR", "where to keep state (~/.local/state/kvserved)", TEXT,
     .offset = FIELD(state_dir)},
    {"backend", "NAME", "auto, cpu, cuda or ref", CHOICE, FIELD(backend),
     CHOICES("auto", "cpu", "cuda", "ref")},
    {"isa", "NAME", "the CPU's loops: auto, avx512, avx2 or portable", CHOICE, FIELD(isa),
     CHOICES("auto", "avx512", "avx2", "portable")},
    {"threads", "N", "threads for computing (the CPUs that it may use)", COUNT, FIELD(n_threads), 1,
     .max = 1024},
    {"device", "N", "which card to use (0)", COUNT, FIELD(device), 0, .max = 1023},
    {"weights", "FORMAT", "native, or q8_0 to quantise at load", CHOICE, FIELD(weights),
     CHOICES("native", "q8_0")},
    {"context", "N", "the longest sequence (the model's, or what the pool holds)", COUNT,
     FIELD(context), 2, .max = CONTEXT_MAX},
    {"kv-memory", "SIZE", "the most that the KV cache may use (25%; on a card, what is free)", SIZE,
     .offset = FIELD(kv_memory)},
    {"kv-ram", "SIZE", "host memory for pages that leave the pool (0; under a card, 25%)", SIZE,
     .offset = FIELD(kv_ram)},
    {"kv-disk", "SIZE", "disk space for them (16G)", SIZE, .offset = FIELD(kv_disk)},
    {"kv-pin", "SIZE", "how much of the pool hard pins may take (50%)", SIZE,
     .offset = FIELD(kv_pin)},
    {"kv-type", "TYPE", "the cache's precision: f16, q8, fp8 or nvfp4", CHOICE, FIELD(kv_type),
     CHOICES(KV_TYPE_NAMES)},
    {"eviction", "POLICY", "which cached pages go first: lru or tail", CHOICE, FIELD(eviction),
     CHOICES("lru", "tail")},
    {"first-token-target", "DURATION", "what tail eviction aims for (500ms)", DURATION,
     .offset = FIELD(first_token_target_ms)},
    {"max-seqs", "N", "sequences in one step (64; on a card 256)", COUNT, FIELD(max_seqs), 1,
     .max = 4096},
    {"step-tokens", "N", "the most tokens in one step (256; on a card 4096)", COUNT,
     FIELD(step_tokens), 1, .max = 65536},
    {"max-queue", "N", "requests that may wait beyond --max-seqs (1024)", COUNT, FIELD(max_queue),
     0, .max = 65536},
    {"chat-template", "FILE", "a Jinja template to use in place of the models' own", TEXT,
     .offset = FIELD(chat_template)},
    {"idle-exit", "DURATION", "exit after this long without a connection", DURATION,
     .offset = FIELD(idle_exit_ms)},
    {"ready-fd", "N", "once listening, write a newline to this descriptor", COUNT, FIELD(ready_fd),
     3, .max = INT32_MAX},
    {"self-test", NULL, "compare the back end with ref, and exit", SWITCH,
     .offset = FIELD(self_test)},
    {"profile", NULL, "log the time of a card's kernels on stopping", SWITCH,
     .offset = FIELD(profile)},
    {"help", NULL, "print this", .kind = HELP},
    {"version", NULL, "print the version", .kind = RELEASE},
};

static void print_help(void)
{
    puts("usage: kvserved [OPTION]...\n\nServes language models on a Unix socket. See "
         "kvserved(8).\n");
    for (const struct setting *s = settings; s < settings + ARRAY_SIZE(settings); s++)
        printf("  --%s %-*s %s\n", s->name, (int)(26 - strlen(s->name)), s->argument ?: "",
               s->help);
}

static int apply(const struct setting *setting, const char *text, struct options *options,
                 struct error *error)
{
    void *field = (char *)options + setting->offset;
    int64_t count;
    int r = 0;
    if (text && !*text)
        return error_set(error, EINVAL, "it is empty");

    switch (setting->kind) {
    case MODEL:
        if (options->n_models == ENGINE_RUNNERS_MAX)
            return error_set(error, EINVAL, "there may be %d at most", ENGINE_RUNNERS_MAX);
        options->models[options->n_models++] = text;
        return 0;
    case SWITCH:
        *(bool *)field = true;
        return 0;
    case TEXT:
        *(const char **)field = text;
        return 0;
    case CHOICE:
        if ((r = units_parse_choice(text, setting->choices, error)) >= 0)
            *(const char **)field = setting->choices[r];
        return MIN(r, 0);
    case COUNT:
        if ((r = units_parse_integer(text, setting->min, setting->max, &count, error)) >= 0)
            *(int *)field = (int)count;
        return r;
    case SIZE:
        *(const char **)field = text; /* What a share is of depends on the back end. */
        return units_parse_size(text, 100, &(uint64_t){0}, error);
    case DURATION:
        return units_parse_duration(text, field, error);
    case HELP:
        print_help();
        return 1;
    case RELEASE:
        puts("kvserved " PACKAGE_VERSION);
        return 1;
    }
    return 0;
}

int options_parse(int argc, char **argv, struct options *out, struct error *error)
{
    *out = (struct options){
        .backend = "auto",
        .isa = "auto",
        .weights = "native",
        .kv_type = "f16",
        .eviction = "tail",
        .kv_disk = "16G",
        .kv_pin = "50%",
        .first_token_target_ms = 500,
        .n_threads = machine_cpus(),
        .max_queue = 1024,
        .ready_fd = -1,
    };
    struct option table[ARRAY_SIZE(settings) + 1] = {0};
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        table[i] =
            (struct option){settings[i].name, settings[i].argument != NULL, NULL, (int)i + 256};

    for (int found; (found = getopt_long(argc, argv, ":", table, NULL)) >= 0;) {
        if (found == '?' && optopt > 0 && optopt < 256)
            return error_set(error, EINVAL, "-%c is not an option; all start with --", optopt);
        if (found < 256)
            return error_set(error, EINVAL, "%s %s", argv[optind - 1],
                             found == ':' ? "needs a value" : "is not an option");
        int r = apply(&settings[found - 256], optarg, out, error);
        if (r != 0)
            return r < 0 ? error_wrap(error, r, "--%s", settings[found - 256].name) : r;
    }
    if (optind < argc)
        return error_set(error, EINVAL, "'%s' is not an option; a model is given with --model",
                         argv[optind]);
    return 0;
}

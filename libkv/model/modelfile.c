#include "libkv/model/modelfile.h"

#include <string.h>

#include "common/base/file.h"
#include "libkv/chat/template.h"
#include "libkv/model/arch/hparams.h"

#define PARAMETER_LINES "the Modelfile's PARAMETER lines"

#define SAMPLING_OLLAMA \
    ((struct sampling){.temperature = 0.8F, .top_k = 40, .top_p = 0.9F, .repeat_penalty = 1})

static const char *const applied[] = {
    "temperature",       "top_k",         "top_p", "min_p", "repeat_penalty", "presence_penalty",
    "frequency_penalty", "repeat_last_n", "seed",  "stop",  "num_predict",    "num_ctx",
};

static const struct unsupported_key unsupported[] = {{"typical_p", .neutral = 1}};

/* Parameters that do not affect replies, or that Ollama itself ignores. */
static const char *const ignored[] = {
    "num_keep",
    "num_batch",
    "num_gpu",
    "main_gpu",
    "num_thread",
    "draft_num_predict",
    "use_mmap",
    "use_mlock",
    "low_vram",
    "numa",
    "f16_kv",
    "logits_all",
    "vocab_only",
    "num_gqa",
    "embedding_only",
    "rope_frequency_base",
    "rope_frequency_scale",
    "penalize_newline",
    "tfs_z",
    "mirostat",
    "mirostat_tau",
    "mirostat_eta",
};

static bool is_among(const char *name, const char *const *names, size_t n)
{
    while (n > 0 && strcmp(name, names[n - 1]) != 0)
        n--;
    return n > 0;
}

static void refuse_unknown(struct key_reader *reader, struct json_object *json)
{
    key_refuse(reader, unsupported, ARRAY_SIZE(unsupported));
    json_object_object_foreach (json, name, value) {
        if (value && !is_among(name, applied, ARRAY_SIZE(applied)) &&
            !is_among(name, ignored, ARRAY_SIZE(ignored)) && strcmp(name, unsupported->json) != 0)
            key_fail(reader, EINVAL, "%.64s is not supported; remove it to run without it", name);
    }
}

static void read_sampling(struct key_reader *reader, struct sampling *sampling)
{
    const struct {
        const char *key;
        float *value;
        double min, max;
    } numbers[] = {
        {"temperature", &sampling->temperature, 0, 100},
        {"top_p", &sampling->top_p, 0, 1},
        {"min_p", &sampling->min_p, 0, 1},
        {"repeat_penalty", &sampling->repeat_penalty, 0.01, 100},
        {"presence_penalty", &sampling->presence_penalty, -100, 100},
        {"frequency_penalty", &sampling->frequency_penalty, -100, 100},
    };
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        *numbers[i].value = (float)key_number(reader, JSON_KEY(numbers[i].key), *numbers[i].value,
                                              numbers[i].min, numbers[i].max);
    sampling->top_k =
        (int)fmax(key_number(reader, JSON_KEY("top_k"), sampling->top_k, -INFINITY, INT32_MAX), 0);
}

static void read_limits(struct key_reader *reader, int *context, struct defaults *defaults)
{
    defaults->has_seed = key_number(reader, JSON_KEY("seed"), -1, -INFINITY, INFINITY) >= 0;
    defaults->seed = json_object_get_uint64(key_json(reader, JSON_KEY("seed")));
    defaults_read_stops(reader, "stop", &defaults->stops);

    /* In Ollama, -1 means no limit and -2 means until the context is full. Both are 0 here. */
    double n_predict = key_number(reader, JSON_KEY("num_predict"), 0, -2, INFINITY);
    defaults->max_tokens = (int)fmin(fmax(n_predict, 0), CONTEXT_MAX);
    double num_ctx = key_number(reader, JSON_KEY("num_ctx"), 0, -1, INFINITY);
    defaults->has_num_ctx = num_ctx > 0 && num_ctx < *context;
    if (defaults->has_num_ctx)
        *context = (int)fmax(num_ctx, 2);
}

int modelfile_apply_parameters(const struct ollama_layers *layers,
                               const struct checkpoint *checkpoint, int *context,
                               struct defaults *defaults, struct error *error)
{
    const char *path = layers->paths[OLLAMA_PARAMETERS];
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    int r = path ? json_load(path, &json, error) : 0;
    if (r < 0)
        return error_wrap(error, r, PARAMETER_LINES);

    struct key_reader file = checkpoint_keys(checkpoint, error);
    struct sampling sampling = SAMPLING_OLLAMA;
    int last_n = defaults_read_gguf_sampling(&file, &sampling);
    struct key_reader reader = {PARAMETER_LINES, json, .error = error, .result = file.result};
    if (json_object_is_type(json, json_type_object))
        refuse_unknown(&reader, json);
    else if (json)
        key_fail(&reader, EINVAL, "%s does not hold a JSON object", path);
    read_sampling(&reader, &sampling);
    last_n = (int)key_number(&reader, JSON_KEY("repeat_last_n"), last_n, -1, INT32_MAX);
    defaults_set_windowed(defaults, sampling, last_n);
    read_limits(&reader, context, defaults);
    return reader.result;
}

static int read_system(const char *path, struct messages *out, struct error *error)
{
    CLEANUP(buf_free) struct buf text = {0};
    int r = file_read_text(path, CHAT_PROMPT_MAX, &text, error);
    if (r >= 0 && text.size > 0)
        messages_add(out, message_new(ROLE_SYSTEM, &text));
    return r;
}

static int read_examples(const char *path, struct messages *out, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *json = NULL;
    int r = json_load(path, &json, error);
    bool is_empty = !json || (json_object_is_type(json, json_type_array) && !json_length(json));
    return r < 0 || is_empty ? r : messages_parse(json, out, error);
}

int modelfile_read_preamble(const struct ollama_layers *layers, struct preamble *out,
                            struct error *error)
{
    const char *system = layers->paths[OLLAMA_SYSTEM], *examples = layers->paths[OLLAMA_MESSAGES];
    int r;
    if (system && (r = read_system(system, &out->system, error)) < 0)
        return error_wrap(error, r, "the Modelfile's SYSTEM");
    if (examples && (r = read_examples(examples, &out->examples, error)) < 0)
        return error_wrap(error, r, "the Modelfile's MESSAGE lines");
    return 0;
}

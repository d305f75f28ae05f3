#include "libkv/model/defaults.h"

#include "common/base/alloc.h"
#include "libkv/model/arch/hparams.h"

/* The engine thread searches for banned phrases and n-grams at every token, so both are bounded. */
enum { PHRASE_IDS_MAX = 1 << 18, NGRAM_SIZE_MAX = 1024 };

enum { TRANSFORMERS_TOP_K = 50, TRANSFORMERS_MAX_LENGTH = 20, LLAMA_CPP_LAST_N = 64 };

static const struct unsupported_key unsupported[] = {
    {"num_beams", .neutral = 1},
    {"num_beam_groups", .neutral = 1},
    {"penalty_alpha", .neutral = 0},
    {"dola_layers", .neutral = NAN},
    {"constraints", .neutral = NAN},
    {"force_words_ids", .neutral = NAN},
    {"typical_p", .neutral = 1},
    {"top_h", .neutral = NAN},
    {"epsilon_cutoff", .neutral = 0},
    {"eta_cutoff", .neutral = 0},
    {"sequence_bias", .neutral = NAN},
    {"guidance_scale", .neutral = 1},
    {"encoder_repetition_penalty", .neutral = 1},
    {"encoder_no_repeat_ngram_size", .neutral = 0},
    {"exponential_decay_length_penalty", .neutral = NAN},
    {"forced_bos_token_id", .neutral = NAN},
    {"forced_eos_token_id", .neutral = NAN},
    {"force_bos_token_to_be_generated", .neutral = 0},
    {"token_healing", .neutral = 0},
    {"watermarking_config", .neutral = NAN},
    {"max_time", .neutral = NAN},
};

void defaults_free(struct defaults *defaults)
{
    tokens_free(&defaults->end_tokens);
    stops_free(&defaults->stops);
    bans_free(&defaults->bans);
}

/* Returns `s` with the members that the keys give. */
static struct sampling read_sampling(struct key_reader *reader, struct sampling s)
{
    s.temperature = (float)key_number(reader, KEY("temperature", "temp"), s.temperature, 0, 100);
    s.top_k = (int)fmax(key_number(reader, KEY("top_k", "top_k"), s.top_k, -1, INT32_MAX), 0);
    s.top_p = (float)key_number(reader, KEY("top_p", "top_p"), s.top_p, 0, 1);
    s.min_p = (float)key_number(reader, KEY("min_p", "min_p"), s.min_p, 0, 1);
    s.repeat_penalty = (float)key_number(reader, KEY("repetition_penalty", "penalty_repeat"),
                                         s.repeat_penalty, 0.01, 100);
    return s;
}

static int read_length(struct key_reader *reader, const char *key)
{
    return (int)fmin(key_number(reader, JSON_KEY(key), 0, 0, INFINITY), CONTEXT_MAX);
}

static void read_ids(struct key_reader *reader, struct json_object *list, const char *key,
                     struct tokens *out)
{
    bool are_ids = !list || json_object_is_type(list, json_type_array);
    for (size_t i = 0; are_ids && i < json_length(list); i++) {
        struct json_object *id = json_object_array_get_idx(list, i);
        are_ids = json_object_is_type(id, json_type_int) && json_object_get_int(id) >= 0;
        tokens_add(out, json_object_get_int(id));
    }
    if (!are_ids)
        key_fail(reader, EINVAL, "%s has %.64s in place of a list of token ids", key,
                 json_quote(list).text);
}

static void read_bad_words(struct key_reader *reader, const struct tokens *ends, struct bans *bans)
{
    struct json_object *words = key_json(reader, JSON_KEY("bad_words_ids"));
    if (words && !json_object_is_type(words, json_type_array))
        key_fail(reader, EINVAL, "bad_words_ids is not a list of lists of token ids");
    for (size_t i = 0; i < json_length(words); i++) {
        CLEANUP(tokens_free) struct tokens word = {0};
        read_ids(reader, json_object_array_get_idx(words, i), "bad_words_ids", &word);
        /* transformers ignores a bad word that is a single end token. */
        if (word.n == 1 && !tokens_have(ends, word.ids[0]))
            tokens_add(&bans->always, word.ids[0]);
        if (word.n < 2)
            continue;
        tokens_add(&bans->phrases, (int32_t)word.n);
        for (size_t j = 0; j < word.n; j++)
            tokens_add(&bans->phrases, word.ids[j]);
    }
    if (bans->phrases.n > PHRASE_IDS_MAX)
        key_fail(reader, EINVAL, "bad_words_ids is too long: it may hold about %d ids",
                 PHRASE_IDS_MAX);
}

static void read_bans(struct key_reader *reader, const struct tokens *ends, struct bans *bans)
{
    read_ids(reader, key_json(reader, JSON_KEY("suppress_tokens")), "suppress_tokens",
             &bans->always);
    read_ids(reader, key_json(reader, JSON_KEY("begin_suppress_tokens")), "begin_suppress_tokens",
             &bans->at_start);
    read_bad_words(reader, ends, bans);
    bans->ngram_size =
        (int)key_number(reader, JSON_KEY("no_repeat_ngram_size"), 0, 0, NGRAM_SIZE_MAX);
    bans->min_reply = read_length(reader, "min_new_tokens");
    if (!key_json(reader, JSON_KEY("min_new_tokens")))
        bans->min_total = read_length(reader, "min_length");
}

void defaults_read_stops(struct key_reader *reader, const char *key, struct stops *out)
{
    struct json_object *given = key_json(reader, JSON_KEY(key));
    bool is_list = json_object_is_type(given, json_type_array);
    for (size_t i = 0, n = is_list ? json_length(given) : given != NULL; i < n; i++) {
        struct json_object *stop = is_list ? json_object_array_get_idx(given, i) : given;
        int size = json_object_get_string_len(stop);
        if (!json_object_is_type(stop, json_type_string) || size > STOP_SIZE_MAX ||
            out->n == STOPS_MAX)
            key_fail(reader, EINVAL, "%s must be at most %d strings, each of at most %d bytes", key,
                     STOPS_MAX, STOP_SIZE_MAX);
        else if (size > 0)
            stops_add(out, json_object_get_string(stop), size);
    }
}

static void read_end_tokens(const struct json_object *json, struct tokens *out)
{
    struct json_object *value = json_get(json, "eos_token_id");
    if (json_object_is_type(value, json_type_int))
        tokens_add(out, json_object_get_int(value));
    for (size_t i = 0; i < json_length(value); i++)
        if (json_object_is_type(json_object_array_get_idx(value, i), json_type_int))
            tokens_add(out, json_object_get_int(json_object_array_get_idx(value, i)));
}

static void read_generation(struct key_reader *reader, struct defaults *out)
{
    read_end_tokens(reader->json, &out->end_tokens);
    key_refuse(reader, unsupported, ARRAY_SIZE(unsupported));
    struct sampling usual = SAMPLING_NEUTRAL;
    usual.top_k = TRANSFORMERS_TOP_K;
    out->sampling = read_sampling(reader, usual);
    if (!key_flag(reader, JSON_KEY("do_sample"), false))
        out->sampling.temperature = 0;
    out->if_sampled = key_json(reader, JSON_KEY("do_sample"))
                          ? out->sampling
                          : read_sampling(reader, SAMPLING_LLAMA_CPP);

    out->max_tokens = read_length(reader, "max_new_tokens");
    /* Old releases of transformers saved their own default of 20, which nobody chose. */
    int max_length = read_length(reader, "max_length");
    if (!out->max_tokens && max_length != TRANSFORMERS_MAX_LENGTH)
        out->max_total = max_length;
    defaults_read_stops(reader, "stop_strings", &out->stops);
    read_bans(reader, &out->end_tokens, &out->bans);
}

int defaults_load(const char *folder, const struct checkpoint *checkpoint, struct defaults *out,
                  struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *generation = NULL;
    int r = json_load_object(folder, "generation_config.json", false, &generation, error);
    if (r < 0)
        return r;

    CLEANUP(freep) char *path = xasprintf("%s/generation_config.json", folder);
    struct key_reader config = checkpoint_keys(checkpoint, error);
    struct key_reader reader = {generation ? path : config.source, generation ?: checkpoint->config,
                                .error = error};
    read_generation(&reader, out);
    if (generation)
        read_end_tokens(checkpoint->config, &out->end_tokens);
    if (config.outer_json)
        read_end_tokens(config.json, &out->end_tokens);
    return reader.result;
}

void defaults_set_windowed(struct defaults *defaults, struct sampling sampling, int last_n)
{
    if (last_n == 0) {
        sampling.repeat_penalty = 1;
        sampling.presence_penalty = sampling.frequency_penalty = 0;
    }
    /* If the model states neither penalties nor a window, a request's penalties get no window. */
    if (last_n == DEFAULTS_LAST_N_UNSTATED)
        last_n = sampling_has_penalties(&sampling) ? LLAMA_CPP_LAST_N : 0;
    sampling.penalty_window = last_n < 0 ? CONTEXT_MAX : last_n;
    defaults->sampling = defaults->if_sampled = sampling;
}

int defaults_read_gguf_sampling(struct key_reader *reader, struct sampling *sampling)
{
    static const struct unsupported_key samplers[] = {{.gguf = "mirostat"},
                                                      {.gguf = "xtc_probability"}};
    static const char usual_sequence[] =
        "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature";
    reader->gguf_prefix = "general.sampling";
    key_refuse(reader, samplers, ARRAY_SIZE(samplers));
    const char *sequence = key_string(reader, GGUF_KEY("sequence"), "");
    if (*sequence && strcmp(sequence, usual_sequence) != 0)
        key_fail(reader, ENOTSUP,
                 "general.sampling.sequence is not supported; use a file without that key");
    *sampling = read_sampling(reader, *sampling);
    return (int)key_number(reader, GGUF_KEY("penalty_last_n"), DEFAULTS_LAST_N_UNSTATED, -1,
                           INT32_MAX);
}

static void add_token(struct tokens *out, double id)
{
    if (id >= 0 && id < N_VOCAB_MAX)
        tokens_add(out, (int32_t)id);
}

/* The tokenizer reads eos_token_id; this reads the other ids that end a reply, and the bans. */
static int read_gguf_tokens(const struct gguf *file, struct defaults *out, struct error *error)
{
    struct gguf_reader reader = {file, "tokenizer.ggml", .error = error};
    add_token(&out->end_tokens, gguf_number(&reader, "eot_token_id", -1, -1, INFINITY));
    add_token(&out->end_tokens, gguf_number(&reader, "eom_token_id", -1, -1, INFINITY));
    for (struct gguf_array ids = gguf_numbers(&reader, "eos_token_ids"); ids.n > 0;)
        add_token(&out->end_tokens, gguf_next_number(&ids));
    for (struct gguf_array ids = gguf_numbers(&reader, "suppress_tokens"); ids.n > 0;)
        add_token(&out->bans.always, gguf_next_number(&ids));
    return reader.result < 0 ? error_wrap(error, reader.result, "%s", file->path) : 0;
}

int defaults_load_gguf(const struct checkpoint *checkpoint, struct defaults *out,
                       struct error *error)
{
    /* A prompt that ends with EOS asks for the start of another text, and not for a reply. */
    static const struct unsupported_key closes_prompts = {.gguf = "add_eos_token"};
    struct key_reader reader = checkpoint_keys(checkpoint, error);
    struct sampling sampling = SAMPLING_LLAMA_CPP;
    int last_n = defaults_read_gguf_sampling(&reader, &sampling);
    defaults_set_windowed(out, sampling, last_n);
    reader.gguf_prefix = "tokenizer.ggml";
    if (gguf_model_has_weights(checkpoint->gguf))
        key_refuse(&reader, &closes_prompts, 1);
    return reader.result < 0 ? reader.result : read_gguf_tokens(reader.gguf, out, error);
}

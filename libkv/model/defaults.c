#include "libkv/model/defaults.h"

#include "libkv/model/load/gguf_keys.h"

/* The engine thread searches for banned phrases and n-grams at every token, so both are bounded. */
enum { PHRASE_IDS_MAX = 1 << 18, NGRAM_SIZE_MAX = 1024 };

enum { TRANSFORMERS_TOP_K = 50, TRANSFORMERS_MAX_LENGTH = 20, LLAMA_CPP_LAST_N = 64 };

static const struct unsupported_key unsupported[] = {
    {"num_beams", 1},
    {"num_beam_groups", 1},
    {"penalty_alpha", 0},
    {"dola_layers", NAN},
    {"constraints", NAN},
    {"force_words_ids", NAN},
    {"typical_p", 1},
    {"top_h", NAN},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"sequence_bias", NAN},
    {"guidance_scale", 1},
    {"encoder_repetition_penalty", 1},
    {"encoder_no_repeat_ngram_size", 0},
    {"exponential_decay_length_penalty", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"force_bos_token_to_be_generated", 0},
    {"token_healing", 0},
    {"watermarking_config", NAN},
    {"max_time", NAN},
};

void defaults_free(struct defaults *defaults)
{
    tokens_free(&defaults->end_tokens);
    stops_free(&defaults->stops);
    bans_free(&defaults->bans);
}

static struct sampling read_sampling(struct json_reader *reader, const struct json_object *json,
                                     struct sampling usual)
{
    return (struct sampling){
        .temperature = (float)reader_number(reader, json, "temperature", usual.temperature, 0, 100),
        .top_k = (int)fmax(reader_number(reader, json, "top_k", usual.top_k, -1, INT32_MAX), 0),
        .top_p = (float)reader_number(reader, json, "top_p", usual.top_p, 0, 1),
        .min_p = (float)reader_number(reader, json, "min_p", usual.min_p, 0, 1),
        .repeat_penalty = (float)reader_number(reader, json, "repetition_penalty", 1, 0.01, 100),
    };
}

static int read_length(struct json_reader *reader, const struct json_object *json, const char *key)
{
    return (int)fmin(reader_number(reader, json, key, 0, 0, INFINITY), CONTEXT_MAX);
}

static void read_ids(struct json_reader *reader, struct json_object *list, const char *key,
                     struct tokens *out)
{
    bool are_ids = !list || json_object_is_type(list, json_type_array);
    for (size_t i = 0; are_ids && i < json_length(list); i++) {
        struct json_object *id = json_object_array_get_idx(list, i);
        are_ids = json_object_is_type(id, json_type_int) && json_object_get_int(id) >= 0;
        tokens_add(out, json_object_get_int(id));
    }
    if (!are_ids)
        READER_FAIL(reader, "%s has %.64s in place of a list of token ids", key,
                    json_object_to_json_string(list));
}

static void read_bad_words(struct json_reader *reader, const struct json_object *json,
                           const struct tokens *ends, struct bans *bans)
{
    struct json_object *words = json_get(json, "bad_words_ids");
    if (words && !json_object_is_type(words, json_type_array))
        READER_FAIL(reader, "bad_words_ids is not a list of lists of token ids");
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
        READER_FAIL(reader, "bad_words_ids is too long: it may hold about %d ids", PHRASE_IDS_MAX);
}

static void read_bans(struct json_reader *reader, const struct json_object *json,
                      const struct tokens *ends, struct bans *bans)
{
    read_ids(reader, json_get(json, "suppress_tokens"), "suppress_tokens", &bans->always);
    read_ids(reader, json_get(json, "begin_suppress_tokens"), "begin_suppress_tokens",
             &bans->at_start);
    read_bad_words(reader, json, ends, bans);
    bans->ngram_size =
        (int)reader_number(reader, json, "no_repeat_ngram_size", 0, 0, NGRAM_SIZE_MAX);
    bans->min_reply = read_length(reader, json, "min_new_tokens");
    if (!json_get(json, "min_new_tokens"))
        bans->min_total = read_length(reader, json, "min_length");
}

void defaults_read_stops(struct json_reader *reader, const struct json_object *json,
                         const char *key, struct stops *out)
{
    struct json_object *given = json_get(json, key);
    bool is_list = json_object_is_type(given, json_type_array);
    for (size_t i = 0, n = is_list ? json_length(given) : given != NULL; i < n; i++) {
        struct json_object *stop = is_list ? json_object_array_get_idx(given, i) : given;
        int size = json_object_get_string_len(stop);
        if (!json_object_is_type(stop, json_type_string) || size > STOP_SIZE_MAX ||
            out->n == STOPS_MAX)
            READER_FAIL(reader, "%s must be at most %d strings, each of at most %d bytes", key,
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

static void read_generation(struct json_reader *reader, const struct json_object *json,
                            struct defaults *out)
{
    read_end_tokens(json, &out->end_tokens);
    reader_refuse(reader, json, unsupported, ARRAY_SIZE(unsupported));
    struct sampling usual = SAMPLING_NEUTRAL;
    usual.top_k = TRANSFORMERS_TOP_K;
    out->sampling = read_sampling(reader, json, usual);
    if (!reader_flag(reader, json, "do_sample", false))
        out->sampling.temperature = 0;
    out->if_sampled = json_get(json, "do_sample") ? out->sampling
                                                  : read_sampling(reader, json, SAMPLING_LLAMA_CPP);

    out->max_tokens = read_length(reader, json, "max_new_tokens");
    /* Old releases of transformers saved their own default of 20, which nobody chose. */
    int max_length = read_length(reader, json, "max_length");
    if (!out->max_tokens && max_length != TRANSFORMERS_MAX_LENGTH)
        out->max_total = max_length;
    defaults_read_stops(reader, json, "stop_strings", &out->stops);
    read_bans(reader, json, &out->end_tokens, &out->bans);
}

int defaults_load(const char *folder, struct defaults *out, struct error *error)
{
    CLEANUP(json_object_putp) struct json_object *config = NULL;
    CLEANUP(json_object_putp) struct json_object *generation = NULL;
    int r;
    if ((r = json_load_object(folder, "config.json", true, &config, error)) < 0 ||
        (r = json_load_object(folder, "generation_config.json", false, &generation, error)) < 0)
        return r;

    struct json_reader reader = {.error = error};
    read_generation(&reader, generation ?: config, out);
    if (reader.result < 0)
        return error_wrap(error, reader.result, "%s/%sconfig.json", folder,
                          generation ? "generation_" : "");
    if (generation)
        read_end_tokens(config, &out->end_tokens);
    return 0;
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

int defaults_read_gguf_sampling(struct gguf_reader *reader, struct sampling *sampling)
{
    static const struct unsupported_key samplers[] = {{"mirostat", 0}, {"xtc_probability", 0}};
    static const char usual_sequence[] =
        "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature";
    reader->prefix = "general.sampling";
    gguf_refuse(reader, samplers, ARRAY_SIZE(samplers));
    const char *sequence = gguf_string(reader, "sequence", NULL) ?: "";
    if (*sequence && strcmp(sequence, usual_sequence) != 0)
        GGUF_FAIL(reader, ENOTSUP,
                  "general.sampling.sequence is not supported; use a file without that key");

    struct sampling *s = sampling;
    s->temperature = (float)gguf_number(reader, "temp", s->temperature, 0, 100);
    s->top_k = (int)fmax(gguf_number(reader, "top_k", s->top_k, -1, INT32_MAX), 0);
    s->top_p = (float)gguf_number(reader, "top_p", s->top_p, 0, 1);
    s->min_p = (float)gguf_number(reader, "min_p", s->min_p, 0, 1);
    s->repeat_penalty = (float)gguf_number(reader, "penalty_repeat", s->repeat_penalty, 0.01, 100);
    return (int)gguf_number(reader, "penalty_last_n", DEFAULTS_LAST_N_UNSTATED, -1, INT32_MAX);
}

static void add_token(struct tokens *out, double id)
{
    if (id >= 0 && id < N_VOCAB_MAX)
        tokens_add(out, (int32_t)id);
}

/* The tokenizer reads eos_token_id; these are the other ids that end a reply. */
static void read_gguf_end_tokens(struct gguf_reader *reader, struct tokens *out)
{
    reader->prefix = "tokenizer.ggml";
    add_token(out, gguf_number(reader, "eot_token_id", -1, -1, INFINITY));
    add_token(out, gguf_number(reader, "eom_token_id", -1, -1, INFINITY));
    for (struct gguf_array ids = gguf_numbers(reader, "eos_token_ids"); ids.n > 0;)
        add_token(out, gguf_next_number(&ids));
}

int defaults_load_gguf(const struct gguf *file, bool has_weights, struct defaults *out,
                       struct error *error)
{
    /* A prompt that ends with EOS asks for the start of another text, and not for a reply. */
    static const struct unsupported_key closes_prompts = {"add_eos_token", false};
    struct gguf_reader reader = {.file = file, .error = error};
    struct sampling sampling = SAMPLING_LLAMA_CPP;
    int last_n = defaults_read_gguf_sampling(&reader, &sampling);
    defaults_set_windowed(out, sampling, last_n);
    reader.prefix = "tokenizer.ggml";
    if (has_weights)
        gguf_refuse(&reader, &closes_prompts, 1);
    for (struct gguf_array ids = gguf_numbers(&reader, "suppress_tokens"); ids.n > 0;)
        add_token(&out->bans.always, gguf_next_number(&ids));
    read_gguf_end_tokens(&reader, &out->end_tokens);
    return reader.result < 0 ? error_wrap(error, reader.result, "%s", file->path) : 0;
}

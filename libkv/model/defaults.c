#include "libkv/model/defaults.h"

#include "libkv/model/load/config.h"

/* Phrases and n-grams are looked for at every token, on the engine thread. */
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
        /* transformers never takes an end token alone for a bad word. */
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

void defaults_read_generation(struct json_reader *reader, const struct json_object *json,
                              const struct tokens *ends, struct defaults *out)
{
    reader_refuse(reader, json, unsupported, ARRAY_SIZE(unsupported));
    struct sampling usual = SAMPLING_NEUTRAL;
    usual.top_k = TRANSFORMERS_TOP_K;
    out->sampling = read_sampling(reader, json, usual);
    if (!reader_flag(reader, json, "do_sample", false))
        out->sampling.temperature = 0;
    out->if_sampled = json_get(json, "do_sample") ? out->sampling
                                                  : read_sampling(reader, json, SAMPLING_LLAMA_CPP);

    out->max_tokens = read_length(reader, json, "max_new_tokens");
    /* Old releases of transformers saved their default, which the model's makers did not choose. */
    int max_length = read_length(reader, json, "max_length");
    if (!out->max_tokens && max_length != TRANSFORMERS_MAX_LENGTH)
        out->max_total = max_length;
    defaults_read_stops(reader, json, "stop_strings", &out->stops);
    read_bans(reader, json, ends, &out->bans);
}

void defaults_set_windowed(struct defaults *defaults, struct sampling sampling, int last_n)
{
    if (last_n == 0) {
        sampling.repeat_penalty = 1;
        sampling.presence_penalty = sampling.frequency_penalty = 0;
    }
    /* A model that states neither penalties nor a window leaves a request's penalties unbounded. */
    if (last_n == DEFAULTS_LAST_N_UNSTATED)
        last_n = sampling_has_penalties(&sampling) ? LLAMA_CPP_LAST_N : 0;
    sampling.penalty_window = last_n < 0 ? CONTEXT_MAX : last_n;
    defaults->sampling = defaults->if_sampled = sampling;
}

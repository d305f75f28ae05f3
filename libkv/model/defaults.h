/* How a model's own files say that it should generate. A request's own values win. */
#pragma once

#include "kernels/ir/batch.h"
#include "libkv/chat/bans.h"
#include "libkv/chat/stops.h"
#include "libkv/model/load/reader.h"

#define SAMPLING_LLAMA_CPP \
    ((struct sampling){    \
        .temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F, .repeat_penalty = 1})

struct defaults {
    struct sampling sampling;
    struct sampling if_sampled; /* in place of `sampling`, for a request with the key `sample` */
    bool has_seed;
    uint64_t seed;
    int max_tokens, max_total; /* of the reply; of the prompt and the reply. 0 is no limit. */
    struct stops stops;
    struct bans bans;
};

void defaults_free(struct defaults *defaults);

/*
 * Reads generation_config.json, or config.json in its absence, as transformers does. `ends` are the
 * ids that the same file gives as eos_token_id.
 */
void defaults_read_generation(struct json_reader *reader, const struct json_object *json,
                              const struct tokens *ends, struct defaults *out);

/* Adds the stop strings under `key`, which is one string or a list. */
void defaults_read_stops(struct json_reader *reader, const struct json_object *json,
                         const char *key, struct stops *out);

/*
 * Sets the sampling of a GGUF file or a Modelfile. There, penalties count the last `last_n` tokens:
 * none if that is 0, all if it is -1, and 64 if it is DEFAULTS_LAST_N_UNSTATED.
 */
enum { DEFAULTS_LAST_N_UNSTATED = -2 };
void defaults_set_windowed(struct defaults *defaults, struct sampling sampling, int last_n);

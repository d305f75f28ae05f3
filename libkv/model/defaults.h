/*
 * Generation defaults: the sampling parameters, limits, stop strings and banned tokens that a
 * model's own files give. A request's own values override them.
 */
#pragma once

#include "kernels/ir/batch.h"
#include "libkv/chat/bans.h"
#include "libkv/chat/stops.h"
#include "libkv/model/load/checkpoint.h"

#define SAMPLING_LLAMA_CPP \
    ((struct sampling){    \
        .temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F, .repeat_penalty = 1})

struct defaults {
    struct sampling sampling;
    struct sampling if_sampled; /* replaces `sampling` for a request with the key `sample` */
    bool has_seed;
    uint64_t seed;
    int max_tokens;           /* of the reply; 0 is no limit */
    int max_total;            /* of the prompt and the reply together; 0 is no limit */
    bool has_num_ctx;         /* A Modelfile has made the context shorter than the weights allow. */
    struct tokens end_tokens; /* as the files list them; `struct chat_model` has the full set */
    struct stops stops;
    struct bans bans;
};

void defaults_free(struct defaults *defaults);

/*
 * Reads the folder's generation_config.json, or config.json in its absence, as transformers does.
 * `out` starts zeroed, and must be freed even on failure.
 */
int defaults_load(const char *folder, const struct checkpoint *checkpoint, struct defaults *out,
                  struct error *error);

/* As defaults_load, from a GGUF file. */
int defaults_load_gguf(const struct checkpoint *checkpoint, struct defaults *out,
                       struct error *error);

/* Adds the stop strings under `key`, whose value is one string or a list. */
void defaults_read_stops(struct key_reader *reader, const char *key, struct stops *out);

/*
 * llama.cpp and Ollama apply penalties to a window of the last `last_n` tokens: 0 turns penalties
 * off, -1 is the whole context, and DEFAULTS_LAST_N_UNSTATED is llama.cpp's default of 64.
 */
enum { DEFAULTS_LAST_N_UNSTATED = -2 };

/* Overwrites the members of `sampling` that the GGUF file states. Returns the file's `last_n`. */
int defaults_read_gguf_sampling(struct key_reader *reader, struct sampling *sampling);

/* Sets both kinds of sampling to `sampling`, with the penalty window that `last_n` gives. */
void defaults_set_windowed(struct defaults *defaults, struct sampling sampling, int last_n);

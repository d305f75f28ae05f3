/*
 * Applies the tokenizer_class of tokenizer_config.json to the pipeline of tokenizer.json.
 *
 * transformers' Llama and Gemma classes take only the vocabulary, merges and post-processor from
 * tokenizer.json, and build the other steps from `legacy` and `add_prefix_space`.
 */
#include <errno.h>

#include "common/base/alloc.h"
#include "libkv/tokenizer/load.h"
#include "libkv/tokenizer/presets.h"

#define METASPACE "\xe2\x96\x81"

static bool is_class(const char *name, const char *class)
{
    size_t size = strlen(class);
    return name && strncmp(name, class, size) == 0 &&
           (!name[size] || strcmp(name + size, "Fast") == 0);
}

static bool is_mistral_type(const char *model_type)
{
    static const char *const types[] = {"mistral", "mistral3", "ministral", "ministral3"};
    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if (strcmp(model_type, types[i]) == 0)
            return true;
    return false;
}

static bool stage_mentions(const struct load *load, const char *stage, const char *text)
{
    CLEANUP(freep) char *json = json_to_string(json_get(load->root, stage), JSON_SPACED);
    return strstr(json, text) != NULL;
}

static void set_stage(struct load *load, const char *stage, const char *json)
{
    json_object_object_add(load->root, stage, json ? json_literal(json) : NULL);
}

static void use_llama_steps(struct load *load, const char *prepend_scheme, bool strips)
{
    CLEANUP(freep)
    char *pretokenizer = xasprintf("{\"type\": \"Metaspace\", \"replacement\": \"" METASPACE
                                   "\", \"prepend_scheme\": \"%s\", \"split\": false}",
                                   prepend_scheme);
    CLEANUP(freep)
    char *decoder = xasprintf(
        "{\"type\": \"Sequence\", \"decoders\": ["
        "{\"type\": \"Replace\", \"pattern\": {\"String\": \"" METASPACE "\"}, \"content\": \" \"},"
        "{\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"},"
        "{\"type\": \"Strip\", \"content\": \" \", \"start\": %d, \"stop\": 0}]}",
        strips);
    set_stage(load, "normalizer", NULL);
    set_stage(load, "pre_tokenizer", pretokenizer);
    set_stage(load, "decoder", decoder);
    struct bpe *bpe = &load->tokenizer->bpe;
    bpe->byte_fallback = bpe->fuse_unk = true;
    bpe->ignore_merges = false;
}

/*
 * Qwen3.5's class builds these steps whatever tokenizer.json says. That matters for a fine-tune
 * whose tokenizer was saved by Qwen2's class, which writes Qwen2's pattern.
 */
static void use_qwen3_5_steps(struct load *load)
{
    CLEANUP(json_object_putp)
    struct json_object *regex = json_object_new_string(presets_regex("qwen35"));
    CLEANUP(freep) char *quoted = json_to_string(regex, JSON_SPACED);
    CLEANUP(freep)
    char *pretokenizer =
        xasprintf("{\"type\": \"Sequence\", \"pretokenizers\": [{\"type\": \"Split\", "
                  "\"pattern\": {\"Regex\": %s}, \"behavior\": \"Isolated\", \"invert\": false},"
                  "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}]}",
                  quoted);
    set_stage(load, "normalizer", "{\"type\": \"NFC\"}");
    set_stage(load, "pre_tokenizer", pretokenizer);
}

static int refuse(const char *key, struct error *error)
{
    return error_set(error, ENOTSUP, "%s is not supported; remove it to run without it", key);
}

static int refuse_unsupported(const struct load *load, const struct json_object *config,
                              bool is_mistral)
{
    static const char forced_cleanup[] =
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    bool splits = false, cleans = false, forces = false, fixes_regex = false;
    int r = FIELD_FLAGS(config, load->error, {"split_special_tokens", &splits},
                        {"clean_up_tokenization_spaces", &cleans}, {forced_cleanup, &forces},
                        {"fix_mistral_regex", &fixes_regex});
    if (r < 0)
        return r;
    if (splits)
        return refuse("split_special_tokens", load->error);
    if (cleans && forces)
        return refuse(forced_cleanup, load->error);
    if (json_length(json_get(config, "fast_tokenizer_files")) > 0)
        return refuse("fast_tokenizer_files", load->error);
    /* Mistral's corrected pattern is recognised by \p{Lu}, which the faulty pattern lacks. */
    if (fixes_regex && is_mistral && stage_mentions(load, "pre_tokenizer", "\"Regex\"") &&
        !stage_mentions(load, "pre_tokenizer", "p{Lu}"))
        return error_set(load->error, ENOTSUP,
                         "fix_mistral_regex asks for a pattern that tokenizer.json lacks; load "
                         "and save the tokenizer with transformers, which writes that pattern");
    return 0;
}

int load_class(struct load *load, const struct json_object *config, const struct json_object *model)
{
    const char *class =
        json_get_string(config, "tokenizer_class") ?: json_get_string(model, "tokenizer_class");
    const char *type = json_get_string(model, "model_type") ?: "";
    bool is_mistral = is_mistral_type(type);
    /* For these model types, transformers takes tokenizer.json as it is, whatever the class. */
    bool ignores_class =
        is_mistral || strcmp(type, "phi3") == 0 || strncmp(type, "granite", strlen("granite")) == 0;
    bool is_byte_level = stage_mentions(load, "pre_tokenizer", "\"ByteLevel\"") ||
                         stage_mentions(load, "decoder", "\"ByteLevel\"");
    bool is_legacy = false, prepends = !is_byte_level;
    int r =
        FIELD_FLAGS(config, load->error, {"legacy", &is_legacy}, {"add_prefix_space", &prepends});
    if (r < 0 || (r = refuse_unsupported(load, config, is_mistral)) < 0 || ignores_class)
        return r;

    if (is_byte_level) {
        bool is_qwen3_5 = strncmp(type, "qwen3_5", strlen("qwen3_5")) == 0;
        if (is_qwen3_5)
            use_qwen3_5_steps(load);
        bool is_qwen =
            is_qwen3_5 || is_class(class, "Qwen2Tokenizer") || strcmp(type, "qwen2") == 0;
        return is_qwen && prepends ? refuse("add_prefix_space", load->error) : 0;
    }
    if (is_class(class, "LlamaTokenizer"))
        use_llama_steps(load, !prepends ? "never" : is_legacy ? "always" : "first", prepends);
    else if (is_class(class, "CodeLlamaTokenizer"))
        use_llama_steps(load, prepends ? "first" : "never", true);
    else if (is_class(class, "GemmaTokenizer"))
        use_llama_steps(load, "never", false);
    return 0;
}

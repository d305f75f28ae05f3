/*
 * The names of the pre-tokenizers, and their grouping into aliases, are llama.cpp's. Where
 * llama.cpp only approximates a model's tokenizer.json, the presets follow the tokenizer.json.
 */
#include "libkv/tokenizer/presets.h"

#include <errno.h>

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define LLAMA3 CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES
#define QWEN2 CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" SPACES
#define QWEN35 \
    CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
/* A word that ends where lower case turns to upper, so that "camelCase" is two words. */
#define CASED_WORD(suffix) LEAD UPPER "*" LOWER "+" suffix "|" LEAD UPPER "+" LOWER "*" suffix
#define TEKKEN CASED_WORD("") "|\\p{N}|" SYMBOLS "[\\r\\n/]*|" SPACES
#define GPT4O CASED_WORD(CONTRACTIONS "?") "|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" SPACES

static const struct preset {
    const char *names[12];  /* the usual name, then its aliases */
    const char *regexes[5]; /* applied in turn; each match becomes a segment of its own */
    bool then_gpt2;         /* GPT-2's pattern is applied after `regexes`. */
    bool nfc;               /* The text is normalised to NFC first. */
    bool ignores_merges, adds_bos;
} presets[] = {
    {{"gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "mpt", "olmo", "jais", "trillion",
      "exaone4", "granite-docling"},
     .then_gpt2 = true},
    {{"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2"},
     {LLAMA3},
     .ignores_merges = true,
     .adds_bos = true},
    {{"smaug-bpe", "dbrx"}, .regexes = {LLAMA3}},
    {{"qwen2", "deepseek-r1-qwen"}, {QWEN2}, .nfc = true},
    {{"qwen35"}, {QWEN35}, .nfc = true},
    {{"stablelm2", "megrez", "kormo"}, .regexes = {QWEN2}},
    {{"smollm"}, {"\\p{N}"}, .then_gpt2 = true},
    {{"starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
     {"\\p{N}"},
     .then_gpt2 = true},
    {{"tekken"}, {TEKKEN}, .ignores_merges = true, .adds_bos = true},
    {{"gpt-4o", "llama4", "kanana2", "talkie"}, .regexes = {GPT4O}},
    {{"deepseek-coder"},
     .regexes = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\\u0800-\\u9fa5\\uac00-\\ud7ff]+",
                 "\\p{N}"}},
};

static const struct preset *find(const char *name)
{
    for (const struct preset *it = presets; it < presets + ARRAY_SIZE(presets); it++)
        for (size_t i = 0; i < ARRAY_SIZE(it->names) && it->names[i]; i++)
            if (strcmp(name, it->names[i]) == 0)
                return it;
    return NULL;
}

const char *presets_regex(const char *name)
{
    return find(name)->regexes[0];
}

static int refuse(const char *name, struct error *error)
{
    CLEANUP(buf_free) struct buf names = {0};
    for (size_t i = 0; i < ARRAY_SIZE(presets); i++)
        buf_printf(&names, " %s", presets[i].names[0]);
    return error_set(error, ENOTSUP, "the pre-tokenizer '%.64s' is not supported; these are:%s",
                     name, names.data);
}

int presets_apply(struct tokenizer *tokenizer, const char *name, bool *adds_bos,
                  struct error *error)
{
    const struct preset *preset = find(name);
    if (!preset)
        return refuse(name, error);
    *adds_bos = preset->adds_bos;
    tokenizer->bpe.ignore_merges = preset->ignores_merges;
    if (preset->nfc)
        normalizer_add(&tokenizer->normalizer, NORMALIZER_FORM)->form = UNICODE_COMPOSED;
    for (size_t i = 0; i < ARRAY_SIZE(preset->regexes) && preset->regexes[i]; i++) {
        int r = pretokenizer_add_regex(&tokenizer->pretokenizer, preset->regexes[i], SPLIT_ISOLATED,
                                       false, error);
        if (r < 0)
            return r;
    }
    int r = pretokenizer_add_byte_level(&tokenizer->pretokenizer, PREPEND_NEVER, preset->then_gpt2,
                                        error);
    return r < 0 ? r : decoder_add(&tokenizer->decoder, DECODER_BYTE_LEVEL, NULL, NULL, error);
}

/*
 * Phi's added tokens absorb the white space beside them, and the prompts that the models were
 * trained on depend on that. The family has two sets of tokens, told apart here by their members:
 * Phi-4's all strip both sides, while most of Phi-3's and Phi-4-mini's strip to the right.
 */
static void restore_phi_stripping(struct tokenizer *tokenizer)
{
    static const char *const unstripped[] = {"<unk>", "<s>", "<|endoftext|>", "<|endofprompt|>"};
    bool is_phi4 = tokenizer_find_added(tokenizer, "<|im_sep|>") >= 0;
    if (!is_phi4 && tokenizer_find_added(tokenizer, "<|assistant|>") < 0)
        return;
    for (size_t i = 0; i < tokenizer->declared.n; i++) {
        struct added_token *token = &tokenizer->declared.tokens[i];
        token->options.lstrip = is_phi4;
        token->options.rstrip = true;
        for (size_t j = 0; !is_phi4 && j < ARRAY_SIZE(unstripped); j++)
            token->options.rstrip &= token->id != tokenizer_find_added(tokenizer, unstripped[j]);
    }
}

void presets_restore_options(struct tokenizer *tokenizer, const char *architecture)
{
    if (strcmp(architecture, "phi3") == 0)
        restore_phi_stripping(tokenizer);
    /* SmolLM3 has Llama 3's tokenizer, but is converted as smaug-bpe because it adds no BOS. */
    if (strcmp(architecture, "smollm3") == 0)
        tokenizer->bpe.ignore_merges = true;
    /* gpt-oss has tiktoken's rule, that a word which is a token is never split. */
    if (strcmp(architecture, "gpt-oss") == 0 || strcmp(architecture, "gptoss") == 0)
        tokenizer->bpe.ignore_merges = true;
}

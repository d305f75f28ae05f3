#include "common/catalog/variant.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/buf.h"

#define ENDING ".gguf"
#define SHARD_SHAPE "-00001-of-00002"
#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
/* The prefix of Unsloth's dynamic quantisations, published beside plain files of the same type. */
#define DYNAMIC "UD-"

enum { VARIANTS_MAX = 4096 };

static const char *const type_words[] = {"Q[1-8]", "[IT]Q[1-8]", "F16",   "F32",   "BF16",
                                         "FP16",   "FP32",       "MXFP4", "NVFP4", NULL};

/* Types that the engine cannot run. An unrecognised type is assumed to be supported. */
static const char *const unsupported_types[] = {"TQ*",       "Q[17]*", "Q2_[01]*", "Q4_0_[48]*",
                                                "Q6_[01]",   "IQ*_K*", "IQ*_BN*",  "IQ[5-8]*",
                                                "*_R[0-9]*", NULL};

static const char *const preferred_types[] = {"Q4_K_M", "Q4_K", "Q4_K_S", "Q5_K_M", "Q5_K",
                                              "Q5_K_S", "Q6_K", "Q8_0",   "Q5_1",   "Q5_0",
                                              "Q4_0",   "BF16", "F16",    "F32"};

static bool glob_match(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_CASEFOLD) == 0;
}

static bool glob_match_any(const char *const *patterns, const char *text)
{
    while (*patterns && !glob_match(*patterns, text))
        patterns++;
    return *patterns != NULL;
}

bool variant_is_tag(const char *text)
{
    for (const char *at = text; *at; at++)
        if (*at < ' ' || *at > '~' || strchr("\\:@", *at))
            return false;
    return strlen(text) < VARIANT_NAME_SIZE && glob_match("[!./]*", text) &&
           !glob_match("*/[./]*", text) && !glob_match("*/", text);
}

bool variant_is_file(const char *tag)
{
    return glob_match("*" ENDING, tag);
}

static size_t word_size(const char *text)
{
    size_t size = 0;
    while (isalnum((unsigned char)text[size]))
        size++;
    return size;
}

/* The length of the type name at `text`, with suffixes such as _K and _XXS, or 0. */
static size_t type_size(const char *text)
{
    size_t start = glob_match(DYNAMIC "*", text) ? strlen(DYNAMIC) : 0,
           size = word_size(text + start);
    char word[8];
    snprintf(word, sizeof word, "%.*s", (int)size, text + start);
    if (!glob_match_any(type_words, word))
        return 0;
    for (size += start; text[size] == '_';) {
        size_t part = word_size(text + size + 1);
        if (part == 0 || part > 3 || strspn(text + size + 1, "0123456789KLMNRSXklmnrsx") < part)
            break;
        size += 1 + part;
    }
    return size;
}

/* The last type in the name wins: an earlier one may be a folder's, or the source weights'. */
static void read_type(const char *name, struct variant *out)
{
    for (size_t size; *name; name += size ?: word_size(name) ?: 1)
        if ((size = type_size(name)))
            snprintf(out->type, sizeof out->type, "%.*s", (int)size, name);
    for (char *at = out->type; *at; at++)
        *at = toupper((unsigned char)*at);
    if (glob_match("FP*", out->type))
        memmove(out->type + 1, out->type + 2, strlen(out->type + 1));
}

static const char *plain_type(const struct variant *variant)
{
    return variant->type + (glob_match(DYNAMIC "*", variant->type) ? strlen(DYNAMIC) : 0);
}

static size_t stem_size(const struct variant *variant)
{
    return strlen(variant->name) - strlen(variant->n_shards ? SHARD_SHAPE ENDING : ENDING);
}

void variant_file(const struct variant *variant, int index, char out[VARIANT_NAME_SIZE])
{
    memmove(out, variant->name, VARIANT_NAME_SIZE);
    char *digit = out + stem_size(variant) + strlen("-00001");
    for (int number = index + 1; variant->n_shards && *--digit != '-'; number /= 10)
        *digit = '0' + number % 10;
}

static struct variant parse(const char *name)
{
    struct variant variant = {0};
    snprintf(variant.name, sizeof variant.name, "%s", name);
    read_type(name, &variant);
    if (glob_match("*-" DIGITS "-of-" DIGITS ENDING, name)) {
        variant.n_shards = strtol(name + strlen(name) - strlen("00002" ENDING), NULL, 10);
        variant_file(&variant, 0, variant.name);
    }
    return variant;
}

static const char *last_part(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

/* A model quantised with an imatrix may also have the word in its name, but with a Q type. */
static bool is_importance_matrix(const struct variant *variant)
{
    const char *name = last_part(variant->name);
    return glob_match("imatrix*", name) ||
           (glob_match("*imatrix*", name) && !glob_match("*Q*", variant->type));
}

void variants_add(struct variants *variants, const char *name)
{
    if (!variant_is_tag(name) || !variant_is_file(name) || variants->n == VARIANTS_MAX)
        return;
    struct variant variant = parse(name);
    if (strcasestr(name, "mmproj") || is_importance_matrix(&variant))
        return;
    size_t at = variants->n;
    while (at > 0 && strcmp(variants->all[at - 1].name, variant.name) > 0)
        at--;
    if (at > 0 && strcmp(variants->all[at - 1].name, variant.name) == 0)
        return;
    GROW(variants->all, variants->capacity, variants->n + 1);
    memmove(variants->all + at + 1, variants->all + at, (variants->n++ - at) * sizeof variant);
    variants->all[at] = variant;
}

void variants_free(struct variants *variants)
{
    free(variants->all);
    *variants = (struct variants){0};
}

/* The match must not end inside a word or a type: 7B-Q4_K does not match 7B-Q4_K_M. */
static bool has_words(const char *name, const char *words)
{
    for (const char *start = name; *start; start += word_size(start) ?: 1) {
        if (strncasecmp(start, words, strlen(words)) != 0)
            continue;
        const char *end = start;
        while (end < start + strlen(words))
            end += type_size(end) ?: word_size(end) ?: 1;
        if (end == start + strlen(words))
            return true;
    }
    return false;
}

enum match { MATCH_NONE, MATCH_NEAR, MATCH_EXACT };

/* `tag` is the user's tag, run through parse(). */
static enum match match(const struct variant *variant, const struct variant *tag)
{
    if (variant_is_file(tag->name))
        return strcmp(variant->name, tag->name) == 0                  ? MATCH_EXACT
               : strcasecmp(variant->name, tag->name) == 0            ? MATCH_NEAR
               : strcasecmp(last_part(variant->name), tag->name) == 0 ? MATCH_NEAR
                                                                      : MATCH_NONE;
    if (type_size(tag->name) == strlen(tag->name))
        return strcmp(variant->type, tag->type) == 0         ? MATCH_EXACT
               : strcmp(plain_type(variant), tag->type) == 0 ? MATCH_NEAR
                                                             : MATCH_NONE;
    return has_words(variant->name, tag->name) ? MATCH_NEAR : MATCH_NONE;
}

/* Some repositories offer one model both whole and in shards. */
static bool is_split_of(const struct variant *split, const struct variant *whole)
{
    return split->n_shards && !whole->n_shards && stem_size(split) == stem_size(whole) &&
           strncmp(split->name, whole->name, stem_size(whole)) == 0;
}

/* Returns the best match's quality. *out is that variant, or NULL if several tie. */
static enum match pick(const struct variants *variants, const struct variant *tag,
                       const struct variant **out)
{
    enum match best = MATCH_NONE;
    *out = NULL;
    for (size_t i = 0; i < variants->n; i++) {
        const struct variant *it = &variants->all[i];
        enum match found = match(it, tag);
        if (found > best)
            *out = it;
        else if (found == best && *out && !is_split_of(it, *out))
            *out = is_split_of(*out, it) ? it : NULL;
        best = MAX(best, found);
    }
    return best;
}

const char *variants_tag(const struct variants *variants, const struct variant *variant)
{
    struct variant tag = parse(variant->type);
    const struct variant *picked = NULL;
    if (*variant->type)
        pick(variants, &tag, &picked);
    return picked == variant ? variant->type : variant->name;
}

static bool can_run(const struct variant *variant)
{
    return !glob_match_any(unsupported_types, plain_type(variant));
}

/* Appends the variant's tag to a list for an error message, unless the list is already full. */
static void add_choice(struct buf *list, const struct variants *variants,
                       const struct variant *variant)
{
    if (list->size < sizeof(struct error))
        buf_printf(list, "%s%s", list->size ? ", " : "", variants_tag(variants, variant));
}

static int choose_by_tag(const struct variants *variants, const char *text,
                         const struct variant **out, struct error *error)
{
    struct variant tag = parse(text);
    enum match best = pick(variants, &tag, out);
    if (*out)
        return 0;
    CLEANUP(buf_free) struct buf list = {0};
    for (size_t i = 0; i < variants->n; i++)
        if (match(&variants->all[i], &tag) == best)
            add_choice(&list, variants, &variants->all[i]);
    if (best == MATCH_NONE)
        return error_set(error, ENOENT, "it has no GGUF file for '%s', only %s", text, list.data);
    return error_set(error, ENOTUNIQ, "'%s' fits several files; put one of these in its place: %s",
                     text, list.data);
}

int variants_choose(const struct variants *variants, const char *tag, const struct variant **out,
                    struct error *error)
{
    if (variants->n == 0)
        return error_set(error, ENOENT, "it has no GGUF model");
    if (*tag && strcasecmp(tag, "latest") != 0)
        return choose_by_tag(variants, tag, out, error);

    enum match found = MATCH_NONE;
    for (size_t i = 0; i < ARRAY_SIZE(preferred_types) && found == MATCH_NONE; i++) {
        struct variant preferred = parse(preferred_types[i]);
        found = pick(variants, &preferred, out);
    }
    if (found != MATCH_NONE && *out)
        return 0;
    *out = variants->all;
    if (variants->n == 1)
        return 0;
    CLEANUP(buf_free) struct buf list = {0};
    for (size_t i = 0; i < variants->n; i++)
        add_choice(&list, variants, &variants->all[i]);
    return error_set(error, ENOTUNIQ, "it has several GGUF files; add a colon and one of: %s",
                     list.data);
}

int variants_check_type(const struct variants *variants, const struct variant *variant,
                        struct error *error)
{
    if (can_run(variant))
        return 0;
    CLEANUP(buf_free) struct buf list = {0};
    for (size_t i = 0; i < variants->n; i++)
        if (can_run(&variants->all[i]))
            add_choice(&list, variants, &variants->all[i]);
    return error_set(error, ENOTSUP, PACKAGE_NAME " cannot run %s weights; %s%s", variant->type,
                     list.size ? "choose one of: " : "look for Q4_K_M, Q5_K_M, Q6_K or Q8_0",
                     buf_string(&list));
}

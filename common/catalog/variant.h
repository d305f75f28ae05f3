/*
 * The GGUF models of one repository, known by their files' names alone, and which of them a tag
 * picks. The same rules serve the hub's list and the cache's, so what was pulled is what is found.
 */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

enum { VARIANT_NAME_SIZE = 256 };

struct variant {
    char name[VARIANT_NAME_SIZE]; /* its path in the repository; of a split, the first shard's */
    char type[24];                /* as that spells it, in capitals: Q4_K_M, UD-Q4_K_XL, or "" */
    int n_shards;                 /* 0 if it is not split */
};

struct variants {
    struct variant *all;
    size_t n, capacity;
};

/* Whether `text` is printable, and as a relative path could not leave its folder. */
bool variant_is_tag(const char *text);

/* Whether a tag is a whole file's name. */
bool variant_is_file(const char *tag);

/* Takes any name, and keeps those of models: no projector, importance matrix or unsafe path. */
void variants_add(struct variants *variants, const char *name);
void variants_free(struct variants *variants);

/*
 * A tag is a type, a file's name, or words of one, in any letter case. "" and "latest" ask for the
 * usual choice. -ENOENT and -ENOTUNIQ both say what there is to choose from. *out is borrowed.
 */
int variants_choose(const struct variants *variants, const char *tag, const struct variant **out,
                    struct error *error);

/* The type, if that picks `variant`, or else its name. */
const char *variants_tag(const struct variants *variants, const struct variant *variant);

/* Fails if the name shows a type that the engine lacks, and says which of the others would do. */
int variants_check_type(const struct variants *variants, const struct variant *variant,
                        struct error *error);

static inline int variant_n_files(const struct variant *variant)
{
    return variant->n_shards ?: 1;
}

/* The name of one of its files, counted from 0. */
void variant_file(const struct variant *variant, int index, char out[VARIANT_NAME_SIZE]);

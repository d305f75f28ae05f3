/*
 * The GGUF variants (quantisations) of one repository, identified from file names alone, and the
 * rules by which a tag selects one. The hub's listing and the local cache use the same rules, so a
 * tag finds the file that it pulled.
 */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

enum { VARIANT_NAME_SIZE = 256 };

struct variant {
    char name[VARIANT_NAME_SIZE]; /* path in the repository; the first shard's, if split */
    char type[24];                /* from the name, in capitals: Q4_K_M, UD-Q4_K_XL, or "" */
    int n_shards;                 /* 0 if it is not split */
};

struct variants {
    struct variant *all;
    size_t n, capacity;
};

/* Whether `text` is printable, and as a relative path could not leave its folder. */
bool variant_is_tag(const char *text);

/* Whether a tag is a full GGUF file name. */
bool variant_is_file(const char *tag);

/* Adds a file if it is a model. Ignores projectors, importance matrices and unsafe paths. */
void variants_add(struct variants *variants, const char *name);
void variants_free(struct variants *variants);

/*
 * A tag is a quantisation type, a file name, or whole words of a file name, in any letter case. ""
 * and "latest" select the preferred type. With -ENOENT or -ENOTUNIQ, the message lists the choices.
 * *out points into `variants`.
 */
int variants_choose(const struct variants *variants, const char *tag, const struct variant **out,
                    struct error *error);

/* A tag that selects `variant`: its type if that is unambiguous, or else its file name. */
const char *variants_tag(const struct variants *variants, const struct variant *variant);

/* Fails if the file name shows an unsupported type, and lists the supported variants. */
int variants_check_type(const struct variants *variants, const struct variant *variant,
                        struct error *error);

static inline int variant_n_files(const struct variant *variant)
{
    return variant->n_shards ?: 1;
}

/* The name of shard `index`, counted from 0. */
void variant_file(const struct variant *variant, int index, char out[VARIANT_NAME_SIZE]);

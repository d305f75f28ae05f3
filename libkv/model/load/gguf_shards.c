#include "libkv/model/load/gguf_shards.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define ENDING "00001-of-00002.gguf"

static bool is_numbered(const char *path)
{
    return fnmatch("*-" DIGITS "-of-" DIGITS ".gguf", path, 0) == 0;
}

char *shards_path(const char *path, int index)
{
    /* A link with any name may lead to a shard; in the hub cache, it is the links that have them.
     */
    CLEANUP(freep) char *named = is_numbered(path) ? xstrdup(path) : realpath(path, NULL);
    if (!named || !is_numbered(named))
        return NULL;
    const char *ending = named + strlen(named) - strlen(ENDING);
    long n = strtol(ending + strlen("00001-of-"), NULL, 10);
    return index < n
               ? xasprintf("%.*s%05d-of-%05ld.gguf", (int)(ending - named), named, index + 1, n)
               : NULL;
}

struct place {
    int index, n, n_tensors; /* of the whole set; or -1 if that is not said */
};

static int read_place(const struct gguf *file, struct place *out, struct error *error)
{
    struct gguf_reader reader = {file, "split", error, 0};
    out->n = (int)fmax(gguf_number(&reader, "count", 1, 0, UINT16_MAX), 1); /* Merging leaves 0. */
    out->index = (int)gguf_number(&reader, "no", 0, 0, out->n - 1);
    out->n_tensors = (int)gguf_number(&reader, "tensors.count", -1, 0, INT32_MAX);
    return reader.result < 0 ? error_wrap(error, reader.result, "%s", file->path) : 0;
}

static int open_shard(const char *given, struct place wanted, struct gguf **out,
                      struct error *error)
{
    CLEANUP(freep) char *path = shards_path(given, wanted.index);
    if (!path)
        return error_set(error, EINVAL,
                         "%s is one of %d shards, and the others can be found only if its name "
                         "ends as in -00001-of-%05d.gguf",
                         given, wanted.n, wanted.n);
    if (!file_exists(path))
        return error_set(error, ENOENT, "%s, shard %d of %d, is missing; download it too", path,
                         wanted.index + 1, wanted.n);
    struct place place;
    int r = gguf_open(path, out, error);
    if (r < 0 || (r = read_place(*out, &place, error)) < 0)
        return r;
    if (place.index != wanted.index || place.n != wanted.n)
        return error_set(error, EINVAL, "%s should be shard %d of %d, but says that it is %d of %d",
                         path, wanted.index + 1, wanted.n, place.index + 1, place.n);
    return 0;
}

int shards_open(const char *path, struct shards *out, struct error *error)
{
    CLEANUP(gguf_closep) struct gguf *given = NULL;
    struct place place;
    int r = gguf_open(path, &given, error);
    if (r < 0 || (r = read_place(given, &place, error)) < 0)
        return r;
    *out = (struct shards){xcalloc(place.n, sizeof(struct gguf *)), place.n};
    if (place.n == 1) {
        out->files[0] = TAKE(given);
        return 0;
    }

    size_t n_tensors = 0;
    for (place.index = 0; place.index < place.n; place.index++) {
        if ((r = open_shard(path, place, &out->files[place.index], error)) < 0)
            return r;
        n_tensors += out->files[place.index]->n_tensors;
    }
    if (place.n_tensors >= 0 && n_tensors != (size_t)place.n_tensors)
        return error_set(error, EINVAL,
                         "the shards of %s hold %zu tensors, not %d; they are of different sets",
                         path, n_tensors, place.n_tensors);
    return 0;
}

void shards_free(struct shards *shards)
{
    for (int i = 0; i < shards->n; i++)
        gguf_close(shards->files[i]);
    free(shards->files);
    *shards = (struct shards){0};
}

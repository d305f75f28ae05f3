#include "client/pull/preview.h"

#include <string.h>

#include "base/alloc.h"
#include "base/hub_gguf.h"

/* Those of enum format, each after a space. */
#define TENSOR_TYPES " F32 F16 BF16 Q8_0 Q4_0 Q5_0 Q5_1 Q4_K Q5_K Q6_K"

static bool has_word(const char *words, const char *word)
{
    CLEANUP(freep) char *list = xasprintf("%s ", words), *wanted = xasprintf(" %s ", word);
    return strstr(list, wanted) != NULL;
}

/* A name such as Q4_0 or Q4_K_XL is of a mix, which may have other types in a few layers. */
static const char *find_lacking_type(const struct gguf *file)
{
    for (size_t i = 0; i < file->n_tensors; i++) {
        const char *type = gguf_type_name(file->tensors[i].type) ?: "unknown";
        if (!has_word(TENSOR_TYPES, type))
            return type;
    }
    return NULL;
}

bool preview_gguf(const char *path, const char *name, struct progress *progress)
{
    CLEANUP(gguf_closep) struct gguf *file = NULL;
    if (gguf_open(path, &file, &(struct error){0}) < 0)
        return false;
    CLEANUP(freep) char *architecture = hub_gguf_architecture(file);
    const char *type = find_lacking_type(file);
    if (*architecture && !has_word(GGUF_ARCHITECTURES, architecture)) /* Later shards name none. */
        progress_note(progress,
                      "warning: " PACKAGE_NAME " cannot run %s models, only:" GGUF_ARCHITECTURES,
                      architecture);
    else if (type)
        progress_note(progress,
                      "warning: " PACKAGE_NAME " cannot run %s, which has %s tensors; Q4_K_M, "
                      "Q5_K_M, Q6_K and Q8_0 files have none",
                      name, type);
    return true;
}

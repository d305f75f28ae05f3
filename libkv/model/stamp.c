#include "libkv/model/stamp.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/catalog/ollama.h"
#include "libkv/chat/template.h"
#include "libkv/model/load/gguf_shards.h"

static uint64_t stamp_file(int folder_fd, const char *name)
{
    struct stat info;
    if (fstatat(folder_fd, name, &info, 0) < 0)
        return 0;
    return random_at(random_at(info.st_ino, info.st_size),
                     random_at(info.st_ctim.tv_sec, info.st_ctim.tv_nsec));
}

static uint64_t stamp_gguf(const char *path)
{
    uint64_t stamp = 0;
    for (int i = 0;; i++) {
        CLEANUP(freep) char *shard = shards_path(path, i);
        if (!shard)
            return stamp ?: stamp_file(AT_FDCWD, path);
        stamp += stamp_file(AT_FDCWD, shard);
    }
}

/* Stamps the layers only, since Ollama rewrites a manifest even when nothing has changed. */
static uint64_t stamp_manifest(const char *path)
{
    CLEANUP(ollama_layers_free) struct ollama_layers layers = {0};
    if (ollama_read_layers(path, &layers, &(struct error){0}) < 0)
        return 0;
    uint64_t stamp = layers.has_go_template;
    for (int i = 0; i < OLLAMA_N_LAYERS; i++)
        if (layers.paths[i])
            stamp += random_at(stamp_file(AT_FDCWD, layers.paths[i]), i);
    return stamp;
}

static uint64_t stamp_folder(const char *path)
{
    DIR *files = opendir(path);
    if (!files)
        return 0;
    uint64_t stamp = 0;
    for (struct dirent *entry; (entry = readdir(files));) {
        const char *ending = strrchr(entry->d_name, '.') ?: "";
        if (strcmp(ending, ".json") == 0 || strcmp(ending, ".jinja") == 0 ||
            strcmp(ending, ".safetensors") == 0)
            stamp += stamp_file(dirfd(files), entry->d_name);
    }
    closedir(files);
    return stamp;
}

uint64_t model_stamp(const char *path)
{
    if (!file_is_folder(path))
        return ollama_is_manifest(path) ? stamp_manifest(path) : stamp_gguf(path);
    CLEANUP(freep) char *templates = xasprintf("%s/" CHAT_TEMPLATES_FOLDER, path);
    return stamp_folder(path) + stamp_folder(templates);
}

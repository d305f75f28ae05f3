#include "common/base/mapping.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/alloc.h"
#include "common/base/list.h"

struct mapping {
    struct list link;
    char *start;
    size_t size;
    atomic_bool has_failed;
    bool is_private;
};

/* The SIGBUS handler may take this lock, because no thread reads a mapping while holding it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list mappings = {&mappings, &mappings};
static struct sigaction previous_action;

static struct mapping *find(const void *inside)
{
    struct mapping *found = NULL;
    pthread_mutex_lock(&lock);
    list_for_each (struct mapping, mapping, &mappings, link)
        if ((uintptr_t)inside - (uintptr_t)mapping->start < mapping->size)
            found = mapping;
    pthread_mutex_unlock(&lock);
    return found;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    struct mapping *mapping = info->si_code == BUS_ADRERR ? find(info->si_addr) : NULL;
    if (mapping) {
        mapping->has_failed = true;
        if (mmap(mapping->start, mapping->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                 -1, 0) != MAP_FAILED)
            return;
    }
    sigaction(SIGBUS, &previous_action, NULL);
    raise(SIGBUS);
}

static void install_handler(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              &previous_action);
}

int mapping_open(int fd, size_t size, const char *path, const char **out, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    char *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (start == MAP_FAILED)
        return error_errno(error, "cannot map %s", path);

    struct mapping *mapping = xmalloc(sizeof *mapping);
    *mapping = (struct mapping){.start = start, .size = size};
    pthread_mutex_lock(&lock);
    list_insert_before(&mappings, &mapping->link);
    pthread_mutex_unlock(&lock);
    *out = start;
    return 0;
}

void mapping_close(const void *inside)
{
    struct mapping *mapping = find(inside);
    if (!mapping)
        return;
    pthread_mutex_lock(&lock);
    list_remove(&mapping->link);
    pthread_mutex_unlock(&lock);
    munmap(mapping->start, mapping->size);
    free(mapping);
}

bool mapping_has_failed(const void *inside)
{
    const struct mapping *mapping = find(inside);
    return mapping && mapping->has_failed;
}

int mapping_make_private(const void *inside, struct error *error)
{
    struct mapping *mapping = find(inside);
    if (!mapping || mapping->is_private)
        return 0;
    size_t size = mapping->size;
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return error_errno(error, "cannot copy the weights");
    memcpy(copy, mapping->start, size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, mapping->start) == MAP_FAILED) {
        int r = error_errno(error, "cannot copy the weights");
        munmap(copy, size);
        return r;
    }
    mapping->is_private = true;
    return 0;
}

#include "common/base/machine.h"

#include <math.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/units.h"

enum { HUGE_PAGE = 2 << 20 };

/* The `index`th number in folder/name. No file, "max" and -1 all mean that there is no limit. */
static double read_limit(const char *folder, const char *name, int index)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, name);
    CLEANUP(buf_free) struct buf text = {0};
    struct error ignored;
    if (file_read(path, 4096, &text, &ignored) < 0)
        return NAN;
    double value = 0;
    for (char *at = text.data; index >= 0; index--)
        value = strtod(at, &at);
    return value > 0 ? value : NAN;
}

/* Tries the files of both cgroup v1 and v2. A missing file gives NaN, which fmin ignores. */
static void apply_folder(const char *folder, double *cpus, double *memory)
{
    *cpus = fmin(*cpus, read_limit(folder, "cpu.max", 0) / read_limit(folder, "cpu.max", 1));
    *cpus = fmin(*cpus, read_limit(folder, "cpu.cfs_quota_us", 0) /
                            read_limit(folder, "cpu.cfs_period_us", 0));
    *memory = fmin(*memory, read_limit(folder, "memory.max", 0));
    *memory = fmin(*memory, read_limit(folder, "memory.limit_in_bytes", 0));
}

void machine_apply_cgroups(const char *membership, const char *root, double *cpus, double *memory)
{
    CLEANUP(buf_free) struct buf text = {0};
    struct error ignored;
    if (file_read(membership, 1 << 20, &text, &ignored) < 0)
        return;

    /* Lines are ID:CONTROLLERS:PATH, with no controllers in the unified hierarchy. */
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        CLEANUP(freep) char *folder = xasprintf("%s/%s%s/", root, controllers, line);
        char *top = folder + strlen(root) + 1 + strlen(controllers);
        for (char *slash; (slash = strrchr(top, '/'));) {
            *slash = '\0';
            apply_folder(folder, cpus, memory);
        }
    }
}

static void apply_own_cgroups(double *cpus, double *memory)
{
    machine_apply_cgroups("/proc/self/cgroup", "/sys/fs/cgroup", cpus, memory);
}

int machine_cpus(void)
{
    cpu_set_t set;
    double cpus = (double)sysconf(_SC_NPROCESSORS_ONLN), memory = INFINITY;
    if (sched_getaffinity(0, sizeof set, &set) == 0)
        cpus = CPU_COUNT(&set);
    apply_own_cgroups(&cpus, &memory);
    return MAX((int)cpus, 1);
}

static uint64_t limit_of(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur
                                                                               : UINT64_MAX;
}

/* `field` is the column of /proc/self/statm that counts towards the limit. */
static uint64_t room_under(int resource, int field)
{
    uint64_t limit = limit_of(resource);
    if (limit == UINT64_MAX)
        return limit;
    uint64_t used = (uint64_t)fmax(read_limit("/proc/self", "statm", field), 0) * getpagesize();
    return limit - MIN(used, limit);
}

uint64_t machine_address_room(void)
{
    return MIN(room_under(RLIMIT_AS, 0), room_under(RLIMIT_DATA, 5));
}

uint64_t machine_memory(void)
{
    double cpus = INFINITY, memory = (double)sysconf(_SC_PHYS_PAGES) * (double)getpagesize();
    apply_own_cgroups(&cpus, &memory);
    uint64_t limit = MIN(limit_of(RLIMIT_AS), limit_of(RLIMIT_DATA));
    return MIN((uint64_t)memory, limit);
}

int machine_map(size_t size, const char *purpose, void **out, struct error *error)
{
    size_t whole = ROUND_UP(MAX(size, 1), (size_t)HUGE_PAGE);
    char *start = mmap(NULL, whole + HUGE_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return error_errno(error, "cannot map %s for %s", units_size(size).text, purpose);

    /* Huge pages need alignment, so trim the surplus from both ends. */
    size_t head = -(uintptr_t)start % HUGE_PAGE;
    if (head)
        munmap(start, head);
    munmap(start + head + whole, HUGE_PAGE - head);
    madvise(start + head, whole, MADV_HUGEPAGE);
    *out = start + head;
    return 0;
}

void machine_unmap(void *memory, size_t size)
{
    if (memory)
        munmap(memory, ROUND_UP(MAX(size, 1), (size_t)HUGE_PAGE));
}

void machine_release(const void *memory, size_t size)
{
    size_t page = getpagesize(), head = -(uintptr_t)memory % page;
    if (size >= head + page)
        madvise((char *)memory + head, (size - head) / page * page, MADV_DONTNEED);
}

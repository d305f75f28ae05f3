#include "daemon/sessions/lock.h"

#include "libkv/cache/disk.h"

static bool covers(const struct name_lock *lock, const char *name)
{
    return name && (strcmp(lock->name, name) == 0 ||
                    (lock->other_name && strcmp(lock->other_name, name) == 0));
}

static bool conflict(const struct name_lock *a, const struct name_lock *b)
{
    return a->is_pin == b->is_pin &&
           (!a->name || !b->name || covers(a, b->name) || covers(a, b->other_name));
}

static int measure_disk(struct request *request, struct error *error)
{
    struct name_lock *lock = request->state;
    lock->disk_is_full = disk_available_bytes(request->daemon->pages_dir) < 0;
    return 0;
}

static void trim_disk(struct request *request)
{
    const struct name_lock *lock = request->state;
    if (lock->disk_is_full)
        request_send_cache_command(request, (struct cache_command){.kind = CACHE_COMMAND_TRIM},
                                   lock->next);
    else
        lock->next(request);
}

/* The holder's first step runs on a worker, so granting never changes the queue under a caller. */
static void try_grant(struct name_lock *lock)
{
    const struct list *queue = &lock->request->tenant->locks;
    if (lock->is_granted || !lock->name || lock->request->daemon->stopping)
        return;
    for (const struct list *link = lock->link.prev; link != queue; link = link->prev)
        if (conflict(CONTAINER_OF(link, struct name_lock, link), lock))
            return;
    lock->is_granted = true;
    request_run(lock->request, WORKER_STORE, measure_disk, trim_disk);
}

void lock_acquire(struct request *request, request_step *next)
{
    struct name_lock *lock = request->state;
    lock->request = request;
    lock->next = next;
    list_insert_before(&request->tenant->locks, &lock->link);
    try_grant(lock);
}

void lock_set_name(struct name_lock *lock, char *name)
{
    lock->name = name;
    list_for_each (struct name_lock, other, &lock->request->tenant->locks, link)
        try_grant(other);
}

void lock_release(struct name_lock *lock)
{
    if (lock->request) {
        list_remove(&lock->link);
        list_for_each (struct name_lock, other, &lock->request->tenant->locks, link)
            if (conflict(lock, other))
                try_grant(other);
    }
    free(lock->name);
    free(lock->other_name);
    *lock = (struct name_lock){0};
}

const char *locks_last_used(const struct tenant *tenant)
{
    const char *name = NULL;
    list_for_each (struct name_lock, lock, &tenant->locks, link)
        if (lock->marks_used)
            name = lock->other_name ?: lock->name ?: name;
    return name;
}

#include "libkv/cache/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "common/base/clock.h"
#include "common/base/file.h"

/*
 * The reserve is 1/RESERVE_SHARE of the disk, within these bounds. The minimum lets the largest
 * turn fit in the session store and its log while pages are being saved.
 */
enum { RESERVE_SHARE = 20, RESERVE_BYTES_MIN = 64 << 20, RESERVE_BYTES_MAX = 1 << 30 };
/* On a tiny disk, the minimum reserve is at most 1/TINY_DISK_SHARE of the disk. */
enum { TINY_DISK_SHARE = 4 };
enum { KEY_DIGITS = 2 * sizeof(struct page_key) };

static const char digits[] = "0123456789abcdef";

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const char *folder, const struct disk_file *file)
{
    char hex[KEY_DIGITS + 1] = "";
    for (int i = 0; i < KEY_DIGITS; i++)
        hex[i] = digits[file->key.bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    char owner[sizeof "-" + 2 * sizeof file->owner] = "";
    if (file->owner)
        snprintf(owner, sizeof owner, "-%" PRIx64, (uint64_t)file->owner);
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s-%zu-%u%s", folder, hex, file->size, file->tenant,
             owner);
    return path;
}

static bool parse_name(const char *name, struct disk_file *out)
{
    if (strspn(name, digits) != KEY_DIGITS || name[KEY_DIGITS] != '-')
        return false;
    char *end;
    *out = (struct disk_file){.size = strtoul(name + KEY_DIGITS + 1, &end, 10)};
    if (*end != '-')
        return false;
    out->tenant = (uint32_t)strtoul(end + 1, &end, 10);
    if (*end == '-')
        out->owner = (int64_t)strtoull(end + 1, &end, 16);
    for (int i = 0; i < KEY_DIGITS; i++)
        out->key.bytes[i / 2] |= (name[i] - (name[i] > '9' ? 'a' - 10 : '0')) << (i % 2 ? 0 : 4);
    return !*end && out->size > 0 && out->size < INT_MAX;
}

static mode_t mode_of(bool held)
{
    return held ? 0400 : 0600;
}

bool disk_identify(const char *folder, struct disk_identity *out)
{
    struct statx info;
    *out = (struct disk_identity){0};
    if (statx(AT_FDCWD, folder, 0, STATX_INO | STATX_BTIME, &info) < 0)
        return errno == ENOENT || errno == ENOTDIR;
    out->device = makedev(info.stx_dev_major, info.stx_dev_minor);
    out->inode = info.stx_ino;
    if (info.stx_mask & STATX_BTIME)
        out->born_ns = info.stx_btime.tv_sec * NS_PER_S + info.stx_btime.tv_nsec;
    return true;
}

void disk_list(const char *folder, void (*found)(void *context, const struct disk_file *file),
               void *context)
{
    DIR *names = opendir(folder);
    if (!names)
        return;
    struct disk_file file;
    for (struct dirent *entry; (entry = readdir(names));)
        if (parse_name(entry->d_name, &file))
            found(context, &file);
    closedir(names);
}

int64_t disk_available_bytes(const char *folder)
{
    struct statvfs info;
    if (statvfs(folder, &info) < 0 || info.f_blocks == 0)
        return INT64_MAX / 2; /* Unknown: let the write fail if it must. */
    int64_t size = (int64_t)(info.f_blocks * info.f_frsize);
    int64_t min_reserve = MIN(size / TINY_DISK_SHARE, RESERVE_BYTES_MIN);
    int64_t reserve = MAX(min_reserve, MIN(size / RESERVE_SHARE, RESERVE_BYTES_MAX));
    return (int64_t)(info.f_bavail * info.f_frsize) - reserve;
}

int disk_write(const char *folder, const struct disk_file *file, const void *bytes, bool held,
               int64_t used_ms, struct error *error)
{
    struct path path = path_of(folder, file);
    if (unlink(path.text) < 0) /* If there was no old file, the folder may be missing too. */
        mkdir(folder, 0700);
    CLEANUP(closep)
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_of(held));
    int r = fd < 0 ? -errno : file_write_all(fd, bytes, file->size);
    if (r >= 0) {
        disk_set_used(folder, file, used_ms);
        return 0;
    }
    unlink(path.text);
    return error_set(error, -r, "cannot write in %s: %s", folder, strerror(-r));
}

bool disk_read(const char *folder, const struct disk_file *file, void *bytes)
{
    CLEANUP(closep) int fd = open(path_of(folder, file).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd >= 0 && read(fd, bytes, file->size) == (ssize_t)file->size;
}

struct disk_status disk_examine(const char *folder, const struct disk_file *file)
{
    struct stat info;
    if (stat(path_of(folder, file).text, &info) < 0)
        return (struct disk_status){0};
    return (struct disk_status){
        .held = !(info.st_mode & S_IWUSR),
        .used_ms = (int64_t)info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / NS_PER_MS,
        .changed_ns = (int64_t)info.st_ctim.tv_sec * NS_PER_S + info.st_ctim.tv_nsec,
    };
}

void disk_set_used(const char *folder, const struct disk_file *file, int64_t used_ms)
{
    struct timespec used = {used_ms / 1000, used_ms % 1000 * NS_PER_MS};
    utimensat(AT_FDCWD, path_of(folder, file).text, (struct timespec[]){used, used}, 0);
}

void disk_hold(const char *folder, const struct disk_file *file, bool held)
{
    chmod(path_of(folder, file).text, mode_of(held));
}

int disk_remove(const char *folder, const struct disk_file *file, struct error *error)
{
    if (unlink(path_of(folder, file).text) < 0 && errno != ENOENT)
        return error_errno(error, "cannot remove a page from %s", folder);
    return 0;
}

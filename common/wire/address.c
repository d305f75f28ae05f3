#include "common/wire/address.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

int address_from_path(const char *path, struct sockaddr_un *out, struct error *error)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t size = strlen(path);
    if (size == 0 || size >= sizeof out->sun_path)
        return error_set(error, ENAMETOOLONG, "a socket's path must have 1 to %zu bytes: '%s'",
                         sizeof out->sun_path - 1, path);
    memcpy(out->sun_path, path, size);
    return 0;
}

static bool is_own_folder(const struct stat *info)
{
    return S_ISDIR(info->st_mode) && info->st_uid == geteuid() && !(info->st_mode & 022);
}

int address_of_user(struct sockaddr_un *out, struct error *error)
{
    /* After su or sudo, the variable may name the folder of the user who ran them. */
    const char *folder = secure_getenv("XDG_RUNTIME_DIR");
    char fallback[64], path[PATH_MAX];
    struct stat info;
    if (!folder || *folder != '/' || stat(folder, &info) < 0 || !is_own_folder(&info)) {
        snprintf(fallback, sizeof fallback, "/tmp/kvserved-%u", (unsigned)geteuid());
        folder = fallback;
        if ((mkdir(folder, 0700) < 0 && errno != EEXIST) || lstat(folder, &info) < 0)
            return error_errno(error, "cannot make %s", folder);
        if (!is_own_folder(&info))
            return error_set(error, EPERM,
                             "%s is not a folder that only you can write to; remove it, or set "
                             "XDG_RUNTIME_DIR",
                             folder);
    }
    snprintf(path, sizeof path, "%s/kvserved.sock", folder);
    return address_from_path(path, out, error);
}

/* An inaccessible socket counts, so that the user gets an error and not a private daemon. */
static bool find(const char *path, struct sockaddr_un *out)
{
    return (access(path, F_OK) == 0 || errno == EACCES) &&
           address_from_path(path, out, &(struct error){0}) == 0;
}

int address_of_system(struct sockaddr_un out[ADDRESS_SYSTEM_MAX])
{
    int n = 0;
    if (access(ADDRESS_USERS, X_OK) == 0) {
        char path[PATH_MAX], strings[4096];
        struct passwd entry, *user;
        if (getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user) == 0 && user) {
            snprintf(path, sizeof path, ADDRESS_USERS "/%s.sock", user->pw_name);
            n += find(path, &out[n]);
        }
        snprintf(path, sizeof path, ADDRESS_USERS "/%u.sock", (unsigned)geteuid());
        n += find(path, &out[n]);
    }
    return n + find(ADDRESS_SHARED, &out[n]);
}

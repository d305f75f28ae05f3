#include "daemon/config/account.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>

#include "common/base/alloc.h"
#include "common/base/units.h"
#include "daemon/config/trim.h"

/* A group's entry lists its members, and so can be large. */
enum { ENTRY_BYTES_MIN = 4096, ENTRY_BYTES_MAX = 64 << 20 };

/* Returns 0 or an errno. */
static int look_up(const char *name, bool is_group, size_t entry_bytes, id_t *id)
{
    CLEANUP(freep) char *entry = xmalloc(entry_bytes);
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    int code = is_group ? getgrnam_r(name, &group, entry, entry_bytes, &found_group)
                        : getpwnam_r(name, &user, entry, entry_bytes, &found_user);
    if (!found_user && !found_group)
        return code ?: ENOENT;
    *id = found_group ? found_group->gr_gid : found_user->pw_uid;
    return 0;
}

int account_find(const char *name, bool is_group, id_t *id, struct error *error)
{
    const char *what = is_group ? "group" : "user";
    if (!*name)
        return error_set(error, EINVAL, "the name of a %s is missing", what);
    if (!name[strspn(name, "0123456789")]) {
        int64_t number = 0;
        int r = units_parse_integer(name, 0, (id_t)-1 - 1, &number, error);
        *id = (id_t)number;
        return r;
    }

    int code = ERANGE;
    for (size_t size = ENTRY_BYTES_MIN; code == ERANGE && size <= ENTRY_BYTES_MAX; size *= 4)
        code = look_up(name, is_group, size, id);
    if (code == ENOENT)
        return error_set(error, ENOENT, "there is no %s '%s'%s", what, name,
                         strpbrk(name, BLANKS ";") ? "; a list has commas between names" : "");
    errno = code;
    return code ? error_errno(error, "cannot look up the %s '%s'", what, name) : 0;
}

int account_add_list(const char *names, bool is_group, struct ids *ids, struct error *error)
{
    CLEANUP(freep) char *copy = xstrdup(names);
    for (char *rest = copy; rest && *rest;) {
        GROW(ids->ids, ids->capacity, ids->n + 1);
        int r = account_find(unquote(trim(strsep(&rest, ","))), is_group, &ids->ids[ids->n], error);
        if (r < 0)
            return r;
        ids->n++;
    }
    return 0;
}

#include "client/pull/templates.h"

#include <errno.h>
#include <fnmatch.h>

#include "common/base/alloc.h"

#define FOLDER "additional_chat_templates/"

/* The templates that the daemon reads. A mirror that gives no list of files is asked for these. */
static const char *const usual_names[] = {FOLDER "default.jinja", FOLDER "tool_use.jinja"};

struct names {
    char **all;
    size_t n, capacity;
};

static void names_free(struct names *names)
{
    for (size_t i = 0; i < names->n; i++)
        free(names->all[i]);
    free(names->all);
}

static void keep_template(void *context, const char *name)
{
    struct names *names = context;
    if (!variant_is_tag(name) || fnmatch(FOLDER "*.jinja", name, FNM_PATHNAME) != 0)
        return;
    GROW(names->all, names->capacity, names->n + 1);
    names->all[names->n++] = xstrdup(name);
}

int templates_add(struct store *store, struct error *error)
{
    CLEANUP(names_free) struct names names = {0};
    int r = remote_list(store->remote, keep_template, &names, error);
    if (r == -EAGAIN)
        return r;
    for (size_t i = 0; r < 0 && i < ARRAY_SIZE(usual_names); i++)
        keep_template(&names, usual_names[i]);

    for (size_t i = 0; i < names.n; i++) {
        struct remote_file file;
        if ((r = store_look_up(store, names.all[i], &file, error)) < 0 ||
            (r = store_add(store, &file, error)) < 0)
            return r;
    }
    return 0;
}

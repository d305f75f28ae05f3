/* The table of settings, and how a value of each is read. Flags and the file share it. */
#pragma once

#include "daemon/config/options.h"

enum setting_kind {
    SETTING_MODEL, /* These three add to a list. */
    SETTING_USERS,
    SETTING_GROUPS,
    SETTING_SWITCH,
    SETTING_PATH,
    SETTING_CHOICE,
    SETTING_COUNT,
    SETTING_SIZE,
    SETTING_DURATION,
    SETTING_HELP,
    SETTING_VERSION,
};

enum setting_scope {
    SCOPE_START,  /* A change needs a restart. */
    SCOPE_RELOAD, /* A change takes effect at a reload. */
    SCOPE_TENANT, /* Likewise. It is in struct limits, and a section may override it. */
    SCOPE_FLAG,   /* not in the file */
};

struct setting {
    const char *name, *argument, *help;
    enum setting_kind kind;
    enum setting_scope scope;
    size_t offset;
    int min, max;
    bool is_limit; /* It may be LIMIT_NONE. */
    const char *const *choices;
};

enum { N_SETTINGS = 45 };

extern const struct setting settings[];

static inline bool setting_is_list(const struct setting *setting)
{
    return setting->kind <= SETTING_GROUPS;
}

/* Stores the value in `limits` if it is a tenant's, and else in `options`, which owns any copy. */
int setting_apply(const struct setting *setting, const char *text, struct options *options,
                  struct limits *limits, struct error *error);

/* For a setting of SCOPE_START. */
bool setting_differs(const struct setting *setting, const struct options *a,
                     const struct options *b);

/* The setting that `name` is likely a slip for, or NULL. */
const struct setting *setting_guess(const char *name);

/* A copy that lives as long as `options`. */
const char *setting_keep(struct options *options, const char *text);

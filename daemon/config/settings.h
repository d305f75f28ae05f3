/* The table of settings and the parsing of their values, for both the flags and the file. */
#pragma once

#include "daemon/config/options.h"

enum setting_kind {
    SETTING_MODEL, /* The first three kinds append to a list. */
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
    SCOPE_TENANT, /* Reloads too. The value is in struct limits, and sections override it. */
    SCOPE_FLAG,   /* Only a flag, never a key in the file. */
};

struct setting {
    const char *name, *argument, *help;
    enum setting_kind kind;
    enum setting_scope scope;
    size_t offset; /* in struct options, or for SCOPE_TENANT in struct limits */
    int min, max;
    bool is_limit; /* It may be LIMIT_NONE. */
    const char *const *choices;
};

enum { N_SETTINGS = 46 };

extern const struct setting settings[];

static inline bool setting_is_list(const struct setting *setting)
{
    return setting->kind <= SETTING_GROUPS;
}

/* Parses `text` into `limits` for SCOPE_TENANT, and otherwise into `options`. `options` owns any
 * string that is copied. */
int setting_apply(const struct setting *setting, const char *text, struct options *options,
                  struct limits *limits, struct error *error);

/* Only for a setting of SCOPE_START. */
bool setting_differs(const struct setting *setting, const struct options *a,
                     const struct options *b);

/* The setting that `name` is probably a misspelling of, or NULL. */
const struct setting *setting_guess(const char *name);

/* A copy that lives as long as `options`. */
const char *setting_keep(struct options *options, const char *text);

/* Users and groups, from the names or numbers that settings give. Any thread may call these. */
#pragma once

#include "daemon/config/options.h"

/* Resolves a name to a uid or gid. A number is used as it is, and need not exist. */
int account_find(const char *name, bool is_group, id_t *id, struct error *error);

/* Appends the id of each name in a comma-separated list. */
int account_add_list(const char *names, bool is_group, struct ids *ids, struct error *error);

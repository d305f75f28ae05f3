/* Users and groups, from the names or numbers that settings give. Any thread may call these. */
#pragma once

#include "daemon/config/options.h"

/* A number is taken as it is: it need not have a name. */
int account_find(const char *name, bool is_group, id_t *id, struct error *error);

/* Adds each of the names, which have commas between them. */
int account_add_list(const char *names, bool is_group, struct ids *ids, struct error *error);

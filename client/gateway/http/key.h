/* The secret that requests must carry, and the file that holds it. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

/* The caller frees. */
char *key_default_path(void);

/* Reads the key, and first makes one if there is no file. The caller frees *key. */
int key_load(const char *path, char **key, struct error *error);

/* The time that it takes says nothing of the key. */
bool key_matches(const char *key, const char *given);

/* The API key that requests must carry, and the file that stores it. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

/* The caller frees. */
char *key_default_path(void);

/* Reads the key, generating one first if the file does not exist. The caller frees *key. */
int key_load(const char *path, char **key, struct error *error);

/* Compares in constant time, so that timing reveals nothing about the key. */
bool key_matches(const char *key, const char *given);

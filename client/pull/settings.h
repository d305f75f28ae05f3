/* Settings for reaching the hub, from the environment variables that huggingface_hub uses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

#define SETTINGS_ENDPOINT "https://huggingface.co"

struct settings {
    char *endpoint;                  /* without a final slash */
    char *token;                     /* or NULL; safe in a header, and never printed */
    const char *ca_file, *ca_folder; /* or NULL, for libcurl's own */
    int64_t stall_ms;                /* a request fails after this long without data */
};

/* Free `out` even on failure. */
int settings_read(struct settings *out, struct error *error);
void settings_free(struct settings *settings);

/* Whether the user has forbidden the network. */
bool settings_offline(void);

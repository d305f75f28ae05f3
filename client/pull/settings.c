#include "client/pull/settings.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/units.h"
#include "common/catalog/hub.h"

enum { DEFAULT_STALL_MS = 30 * 1000, TOKEN_FILE_MAX = 16 << 10 };

static bool is_on(const char *variable)
{
    static const char *const words[] = {"1", "on", "yes", "true", NULL};
    return units_parse_choice(file_env(variable) ?: "", words, &(struct error){0}) >= 0;
}

static int clean_token(const char *text, const char *source, char **token, struct error *error)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    size_t size = 0;
    while (isgraph((unsigned char)text[size]))
        size++;
    if (text[size + strspn(text + size, blanks)])
        return error_set(error, EINVAL, "%s does not hold a token, which is one word of ASCII",
                         source);
    *token = size ? xmemdup(text, size) : NULL;
    return 0;
}

static int read_token(char **token, struct error *error)
{
    static const char *const variables[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        if (file_env(variables[i]))
            return clean_token(file_env(variables[i]), variables[i], token, error);

    CLEANUP(freep) char *path = hub_token_path();
    if (access(path, R_OK) < 0)
        return 0; /* In a shared HF_HOME it may be someone else's, and most models need none. */
    CLEANUP(buf_free) struct buf text = {0};
    int r = file_read_text(path, TOKEN_FILE_MAX, &text, error);
    return r < 0 ? r : clean_token(buf_string(&text), path, token, error);
}

static int read_stall_limit(int64_t *ms, struct error *error)
{
    const char *text = file_env("HF_HUB_DOWNLOAD_TIMEOUT");
    int r = text ? units_parse_duration(text, ms, error) : 0;
    if (r < 0)
        return error_wrap(error, r, "HF_HUB_DOWNLOAD_TIMEOUT");
    if (*ms == 0) /* huggingface_hub too takes 0 for the default. */
        *ms = DEFAULT_STALL_MS;
    return 0;
}

int settings_read(struct settings *out, struct error *error)
{
    *out = (struct settings){
        .endpoint = xstrdup(file_env("HF_ENDPOINT") ?: SETTINGS_ENDPOINT),
        .ca_folder = file_env("SSL_CERT_DIR"),
    };
    for (size_t size = strlen(out->endpoint); size && out->endpoint[size - 1] == '/';)
        out->endpoint[--size] = '\0';

    static const char *const bundles[] = {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"};
    for (size_t i = 0; i < ARRAY_SIZE(bundles) && !out->ca_file; i++)
        out->ca_file = file_env(bundles[i]);

    int r = read_stall_limit(&out->stall_ms, error);
    return r < 0 ? r : read_token(&out->token, error);
}

void settings_free(struct settings *settings)
{
    free(settings->endpoint);
    free(settings->token);
    *settings = (struct settings){0};
}

bool settings_offline(void)
{
    return is_on(file_env("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
}

/*
 * inih only splits keys from values. next_line feeds it one cleaned line at a time, and handles
 * comments and sections itself, because inih would silently misread some input: it joins an
 * indented line to the one before, truncates long lines and section names, and ignores an empty
 * section and any text after a section's name.
 */
#include "daemon/config/reader.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <libgen.h>
#include <strings.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/catalog/ollama.h"
#include "daemon/config/account.h"
#include "daemon/config/trim.h"

enum { FILE_BYTES_MAX = 1 << 20 };

struct reader {
    struct options *options, *overruled;
    const bool *given;
    const char *folder; /* that holds the file */
    char *at, *end;
    int line;
    int set_on[N_SETTINGS]; /* the line that set each setting in this section, or 0 */
    int result;
    struct error *error;
};

/* A comment starts with '#' or ';', at the start of a line or after a blank. Quotes protect a '#',
 * but inih would cut at a quoted ';', so that is refused. */
static int strip_comment(char *line, struct error *error)
{
    char quote = '\0';
    bool after_blank = true;
    for (char *at = line; *at; after_blank = blank_size(at), at += blank_size(at) ?: 1) {
        if (after_blank && (*at == ';' || (*at == '#' && !quote))) {
            *at = '\0';
            return quote ? error_set(error, EINVAL, "a ; starts a comment even within quotes") : 0;
        }
        if (*at == quote)
            quote = '\0';
        else if (!quote && strchr(QUOTES, *at) && (after_blank || strchr("=:,", at[-1])))
            quote = *at;
    }
    return quote ? error_set(error, EINVAL, "a quote is not closed") : 0;
}

static int start_section(struct reader *reader, char *line)
{
    struct options *options = reader->options;
    struct error *error = reader->error;
    size_t n = strlen(line);
    if (line[n - 1] != ']')
        return error_set(error, EINVAL, "a line that starts with [ must end with ]");
    line[n - 1] = '\0';

    char *name = trim(line + 1);
    const char *kind = strsep(&name, BLANKS);
    struct section section = {
        .is_group = strcasecmp(kind, "group") == 0, .line = reader->line, .limits = LIMITS_UNSET};
    if (!section.is_group && strcasecmp(kind, "user") != 0)
        return error_set(error, EINVAL,
                         "a section is [user NAME] or [group NAME], not '%s'; the other settings "
                         "go before the first section",
                         kind);
    int r = account_find(name ? unquote(trim(name)) : "", section.is_group, &section.id, error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < options->n_sections; i++)
        if (options->sections[i].is_group == section.is_group &&
            options->sections[i].id == section.id)
            return error_set(error, EINVAL, "this %s has a section already, on line %d",
                             section.is_group ? "group" : "user", options->sections[i].line);

    GROW(options->sections, options->sections_capacity, options->n_sections + 1);
    options->sections[options->n_sections++] = section;
    memset(reader->set_on, 0, sizeof reader->set_on);
    return 0;
}

/* Consumes the next line, and copies to `out` the part that inih should parse. */
static int take_line(struct reader *reader, char *out, size_t capacity)
{
    char *line = reader->at, *end = line + strcspn(line, "\r\n");
    if (!*end && end < reader->end)
        return error_set(reader->error, EINVAL, "it holds a NUL; save the file as UTF-8");
    reader->at = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end < reader->end);
    *end = *out = '\0';

    int r = strip_comment(line, reader->error);
    if (r < 0)
        return r;
    line = trim(line);
    if (*line == '[')
        return start_section(reader, line);
    if (strlen(line) >= capacity)
        return error_set(reader->error, EINVAL,
                         "the line is longer than %zu bytes; repeat the key for a long list, and "
                         "use a link for a long path",
                         capacity - 1);
    memcpy(out, line, strlen(line) + 1);
    return 0;
}

static char *next_line(char *out, int capacity, void *context)
{
    struct reader *reader = context;
    if (reader->result < 0 || reader->at == reader->end)
        return NULL;
    reader->line++;
    /* Some versions of inih treat a full buffer as an incomplete line. */
    reader->result = take_line(reader, out, (size_t)capacity - 2);
    return reader->result < 0 ? NULL : out;
}

static int find_setting(const char *key, struct error *error)
{
    CLEANUP(freep) char *copy = xstrdup(key);
    char *name = unquote(trim(copy));
    for (char *at = name; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    for (int i = 0; i < N_SETTINGS; i++)
        if (strcmp(settings[i].name, name) == 0)
            return settings[i].scope != SCOPE_FLAG
                       ? i
                       : error_set(error, EINVAL, "%s is only a flag, --%s", key, name);

    const struct setting *guess = setting_guess(name);
    if (guess)
        return error_set(error, EINVAL, "'%s' is not a setting; the nearest is %s", key,
                         guess->name);
    return error_set(error, EINVAL, "'%s' is not a setting; see kvserved.conf(5)", key);
}

/* Whether `value` could be a hub id or an Ollama name. A bare word counts only if Ollama has it. */
static bool is_model_name(const char *value)
{
    CLEANUP(freep) char *path = NULL;
    return *value != '.' &&
           (strpbrk(value, "/:") || ollama_find(value, &path, &(struct error){0}) != -ESRCH);
}

/* Expands ~/ in a path, and makes a relative path start at the file's folder. Other values are
 * copied unchanged. The caller frees the result. */
static char *resolve_path(const struct setting *setting, const char *value, const char *folder)
{
    if ((setting->kind != SETTING_PATH && setting->kind != SETTING_MODEL) || !*value ||
        *value == '/')
        return xstrdup(value);
    if (strncmp(value, "~/", 2) == 0 && file_env("HOME"))
        return xasprintf("%s%s", file_env("HOME"), value + 1);

    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, value);
    bool is_name = setting->kind == SETTING_MODEL && is_model_name(value) && !file_exists(path);
    return is_name ? xstrdup(value) : TAKE(path);
}

static int set(struct reader *reader, const char *key, const char *value)
{
    struct options *options = reader->options;
    struct error *error = reader->error;
    int i = find_setting(key, error);
    if (i < 0)
        return i;
    const struct setting *setting = &settings[i];
    struct section *section =
        options->n_sections ? &options->sections[options->n_sections - 1] : NULL;
    if (section && setting->scope != SCOPE_TENANT)
        return error_set(error, EINVAL,
                         "%s is for the whole daemon; move it above the first section, on line %d",
                         setting->name, options->sections[0].line);
    if (reader->set_on[i] && !setting_is_list(setting))
        return error_set(error, EINVAL, "%s is set already, on line %d", setting->name,
                         reader->set_on[i]);
    reader->set_on[i] = reader->line;

    CLEANUP(freep) char *copy = xstrdup(value);
    const char *bare = unquote(trim(copy));
    if (strspn(bare, QUOTES) && setting->kind != SETTING_USERS && setting->kind != SETTING_GROUPS)
        return error_set(error, EINVAL, "%s: the quotes must go round all of it", setting->name);
    CLEANUP(freep) char *text = resolve_path(setting, bare, reader->folder);
    if (!section && reader->given[i])
        options = reader->overruled;
    int r =
        setting_apply(setting, text, options, section ? &section->limits : &options->limits, error);
    if (r < 0)
        return error_wrap(error, r, "%s", setting->name);
    if (setting->kind == SETTING_MODEL)
        options->model_lines[options->n_models - 1] = reader->line;
    return 0;
}

static int on_pair(void *context, const char *section, const char *key, const char *value)
{
    struct reader *reader = context;
    reader->result = set(reader, key, value);
    return reader->result >= 0;
}

int config_read(struct options *options, const bool given[N_SETTINGS], struct options *overruled,
                struct error *error)
{
    const char *path = options->config;
    CLEANUP(buf_free) struct buf text = {0};
    int r = file_read_text(path, FILE_BYTES_MAX, &text, error);
    if (r < 0 || text.size == 0)
        return r;
    CLEANUP(freep) char *copy = xstrdup(path);
    CLEANUP(freep) char *folder = realpath(dirname(copy), NULL);
    if (!folder)
        return error_errno(error, "cannot find the folder of %s", path);

    struct reader reader = {
        .options = options,
        .overruled = overruled,
        .given = given,
        .folder = folder,
        .at = text.data,
        .end = text.data + text.size,
        .error = error,
    };
    int line = ini_parse_stream(next_line, &reader, on_pair, &reader);
    if (line != 0 && (reader.result >= 0 || line < reader.line))
        return error_set(error, EINVAL, "%s:%d: a setting is written as key = value", path, line);
    return reader.result < 0 ? error_wrap(error, reader.result, "%s:%d", path, reader.line) : 0;
}

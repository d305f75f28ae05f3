/*
 * Finds a model's chat templates and special tokens, with transformers' precedence.
 *
 * A fault in the model's own template does not fail the load. It is kept for chat_template_render
 * to report, so that the model still serves raw prompts.
 */
#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/utf8.h"
#include "libkv/chat/template_private.h"

static const char *const template_names[N_CHAT_TEMPLATES] = {"default", "tool_use"};

static void clear(struct named_template *template)
{
    free(template->origin);
    buf_free(&template->source);
    template_free(template->parsed);
    *template = (struct named_template){0};
}

void chat_template_free(struct chat_template *chat)
{
    if (!chat)
        return;
    for (size_t i = 0; i < N_CHAT_TEMPLATES; i++)
        clear(&chat->templates[i]);
    for (size_t i = 0; i < chat->n_tokens; i++) {
        free(chat->tokens[i].name);
        buf_free(&chat->tokens[i].text);
    }
    free(chat->tokens);
    free(chat);
}

/* A later file overrides an earlier one, even with null. */
static void set_token(struct chat_template *chat, const char *name, struct json_object *token)
{
    for (size_t i = 0; i < chat->n_tokens; i++) {
        if (strcmp(chat->tokens[i].name, name) == 0) {
            free(chat->tokens[i].name);
            buf_free(&chat->tokens[i].text);
            chat->tokens[i] = chat->tokens[--chat->n_tokens];
            break;
        }
    }
    if (json_object_is_type(token, json_type_object))
        token = json_get(token, "content");
    if (!json_object_is_type(token, json_type_string))
        return;
    GROW(chat->tokens, chat->capacity, chat->n_tokens + 1);
    struct chat_token *added = &chat->tokens[chat->n_tokens++];
    *added = (struct chat_token){.name = xstrdup(name)};
    buf_add(&added->text, json_object_get_string(token), json_object_get_string_len(token));
}

static void add_tokens(struct chat_template *chat, struct json_object *file)
{
    if (!file)
        return;
    json_object_object_foreach (file, key, value) {
        const char *suffix = strrchr(key, '_');
        if (suffix && strcmp(suffix, "_token") == 0)
            set_token(chat, key, value);
    }
    struct json_object *extra = json_get(file, "extra_special_tokens");
    if (json_object_is_type(extra, json_type_object)) {
        json_object_object_foreach (extra, name, token)
            set_token(chat, name, token);
    }
}

static int load_tokens(struct chat_template *chat, const char *folder, struct json_object *config,
                       struct error *error)
{
    /*
     * As in transformers, special_tokens_map.json is ignored if there is an added_tokens_decoder.
     */
    CLEANUP(json_object_putp) struct json_object *map = NULL;
    if (!json_get(config, "added_tokens_decoder")) {
        int r = json_load_object(folder, "special_tokens_map.json", false, &map, error);
        if (r < 0)
            return r;
    }
    add_tokens(chat, config);
    add_tokens(chat, map);
    for (size_t i = 0; i < chat->n_tokens; i++) {
        const struct chat_token *token = &chat->tokens[i];
        if (utf8_valid_prefix(token->text.data, token->text.size) < token->text.size)
            return error_set(error, EINVAL, "%s: %s is not valid UTF-8", folder, token->name);
    }
    return 0;
}

static int parse(struct named_template *template)
{
    int r = template_parse(buf_string(&template->source), template->source.size, &template->parsed,
                           &template->failure);
    return r < 0 ? error_wrap(&template->failure, r, "%s", template->origin) : 0;
}

static int load_file(struct named_template *template, const char *path)
{
    clear(template);
    template->origin = xstrdup(path);
    int r = file_read_text(path, TEMPLATE_SOURCE_MAX, &template->source, &template->failure);
    return r < 0 ? r : parse(template);
}

/* Returns whether the folder has any template file. */
static bool load_files(struct chat_template *chat, const char *folder)
{
    static const struct {
        const char *name;
        size_t slot;
    } files[] = {
        {"chat_template.jinja", CHAT_DEFAULT},
        {CHAT_TEMPLATES_FOLDER "/default.jinja", CHAT_DEFAULT},
        {CHAT_TEMPLATES_FOLDER "/tool_use.jinja", CHAT_TOOL_USE},
    };
    bool found = false;
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        CLEANUP(freep) char *path = xasprintf("%s/%s", folder, files[i].name);
        if (file_exists(path)) {
            load_file(&chat->templates[files[i].slot], path);
            found = true;
        }
    }
    return found;
}

static void load_string(struct named_template *template, struct json_object *source,
                        const char *origin)
{
    clear(template);
    template->origin = xstrdup(origin);
    if (!json_object_is_type(source, json_type_string)) {
        error_format(&template->failure,
                     "%s: chat_template is not a string or a list of named ones", template->origin);
        return;
    }
    buf_add(&template->source, json_object_get_string(source), json_object_get_string_len(source));
    parse(template);
}

/* `member` is one template, a list of {name, template}, or an object of them by name. */
static void load_member(struct chat_template *chat, struct json_object *member, const char *origin)
{
    if (!json_object_is_type(member, json_type_array) &&
        !json_object_is_type(member, json_type_object)) {
        load_string(&chat->templates[CHAT_DEFAULT], member, origin);
        return;
    }
    for (size_t slot = 0; slot < N_CHAT_TEMPLATES; slot++) {
        struct json_object *source = json_get(member, template_names[slot]);
        for (size_t i = 0; i < json_length(member); i++) {
            struct json_object *entry = json_object_array_get_idx(member, i);
            const char *name = json_get_string(entry, "name");
            if (name && strcmp(name, template_names[slot]) == 0)
                source = json_get(entry, "template");
        }
        if (source)
            load_string(&chat->templates[slot], source, origin);
    }
}

/* chat_template.json is the legacy file of multimodal processors. */
static void load_legacy(struct chat_template *chat, const char *folder)
{
    static const char name[] = "chat_template.json";
    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, name);
    struct named_template *template = &chat->templates[CHAT_DEFAULT];
    CLEANUP(json_object_putp) struct json_object *file = NULL;
    if (json_load_object(folder, name, false, &file, &template->failure) < 0)
        template->origin = xstrdup(name);
    else if (file)
        load_member(chat, json_get(file, "chat_template"), path);
}

static int load_override(struct chat_template *chat, const char *path, struct error *error)
{
    int r = load_file(&chat->templates[CHAT_DEFAULT], path);
    if (r < 0)
        *error = chat->templates[CHAT_DEFAULT].failure;
    return r;
}

int chat_template_load(const char *folder, const char *override, struct chat_template **out,
                       struct error *error)
{
    static const char config_name[] = "tokenizer_config.json";
    *out = NULL;
    CLEANUP(chat_template_freep) struct chat_template *chat = xcalloc(1, sizeof *chat);
    CLEANUP(json_object_putp) struct json_object *config = NULL;
    int r = json_load_object(folder, config_name, false, &config, error);
    if (r == 0)
        r = load_tokens(chat, folder, config, error);
    if (r < 0)
        return r;

    if (override && (r = load_override(chat, override, error)) < 0)
        return r;
    if (!override && !load_files(chat, folder)) {
        CLEANUP(freep) char *path = xasprintf("%s/%s", folder, config_name);
        struct json_object *member = json_get(config, "chat_template");
        if (member)
            load_member(chat, member, path);
        else
            load_legacy(chat, folder);
    }
    *out = TAKE(chat);
    return 0;
}

/* `config` is what a tokenizer_config.json would hold. `origin` names its file in errors. */
static int load_config(struct json_object *config, const char *origin, const char *override,
                       struct chat_template **out, struct error *error)
{
    *out = NULL;
    CLEANUP(chat_template_freep) struct chat_template *chat = xcalloc(1, sizeof *chat);
    add_tokens(chat, config);
    int r = override ? load_override(chat, override, error) : 0;
    if (r < 0)
        return r;
    if (!override && json_get(config, "chat_template"))
        load_member(chat, json_get(config, "chat_template"), origin);
    *out = TAKE(chat);
    return 0;
}

static void copy_template(struct gguf_reader *reader, const char *key, struct json_object *into,
                          const char *name)
{
    size_t size;
    const char *source = gguf_string(reader, key, &size);
    if (size > 0)
        json_object_object_add(into, name, json_object_new_string_len(source, (int)size));
}

int chat_template_load_gguf(const struct gguf *file, const struct tokenizer *tokenizer,
                            const char *override, struct chat_template **out, struct error *error)
{
    static const char *const roles[][2] = {
        {"bos_token", "ggml.bos_token_id"},     {"eos_token", "ggml.eos_token_id"},
        {"unk_token", "ggml.unknown_token_id"}, {"sep_token", "ggml.seperator_token_id"},
        {"pad_token", "ggml.padding_token_id"}, {"mask_token", "ggml.mask_token_id"},
    };
    struct gguf_reader reader = {file, "tokenizer", error, 0};
    CLEANUP(json_object_putp) struct json_object *config = json_object_new_object();
    const int32_t usual[ARRAY_SIZE(roles)] = {
        tokenizer_bos(tokenizer), tokenizer_eos(tokenizer), -1, -1, -1, -1};
    for (size_t i = 0; i < ARRAY_SIZE(roles); i++) {
        CLEANUP(buf_free) struct buf text = {0};
        double id = gguf_number(&reader, roles[i][1], usual[i], -1, INFINITY);
        tokenizer_decode(tokenizer, (int32_t)fmin(id, INT32_MAX), false, &text);
        if (text.size > 0 && utf8_valid_prefix(text.data, text.size) == text.size)
            json_object_object_add(config, roles[i][0],
                                   json_object_new_string_len(text.data, (int)text.size));
    }

    struct json_object *templates = json_object_new_object();
    json_object_object_add(config, "chat_template", templates);
    copy_template(&reader, "chat_template", templates, "default");
    copy_template(&reader, "chat_template.tool_use", templates, "tool_use");
    if (reader.result < 0)
        return error_wrap(error, reader.result, "%s", file->path);
    return load_config(config, file->path, override, out, error);
}

void chat_template_explain_absence(struct chat_template *chat, const char *reason)
{
    chat->absence = reason;
}

#include "libkv/chat/infill.h"

#include <errno.h>
#include <string.h>

#include "common/base/alloc.h"

/* The texts of each model family's control tokens. */
static const struct style {
    const char *prefix, *suffix, *middle;
} styles[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"}, /* Qwen */
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},       /* StarCoder, Granite */
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"}, /* DeepSeek */
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                         /* Code Llama */
    {"[PREFIX]", "[SUFFIX]", NULL},                         /* Codestral */
};

static const char *const repository_names[] = {"<|repo_name|>", "<repo_name>", NULL};
static const char *const file_names[] = {"<|file_sep|>", "<file_sep>", NULL};
static const char *const other_ends[] = {"<|fim_pad|>", "<fim_pad>", "▁<EOT>", "<|endoftext|>",
                                         NULL};

int infill_load_tokens_gguf(const struct gguf *file, struct infill_tokens *out, struct error *error)
{
    const struct {
        int32_t *id;
        const char *key, *old_key;
    } keys[] = {
        {&out->prefix, "fim_pre_token_id", "prefix_token_id"},
        {&out->suffix, "fim_suf_token_id", "suffix_token_id"},
        {&out->middle, "fim_mid_token_id", "middle_token_id"},
        {&out->repository, "fim_rep_token_id", NULL},
        {&out->file, "fim_sep_token_id", NULL},
        {&out->padding, "fim_pad_token_id", NULL},
    };
    struct gguf_reader reader = {file, "tokenizer.ggml", error, 0};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        double id = keys[i].old_key ? gguf_number(&reader, keys[i].old_key, -1, -1, INFINITY) : -1;
        id = gguf_number(&reader, keys[i].key, id, -1, INFINITY);
        *keys[i].id = id < INT32_MAX ? (int32_t)id : -1;
    }
    return reader.result < 0 ? error_wrap(error, reader.result, "%s", file->path) : 0;
}

static int32_t find(const struct chat_model *model, const char *name)
{
    return name ? tokenizer_find_added(model->tokenizer, name) : -1;
}

static int32_t find_any(const struct chat_model *model, const char *const *names)
{
    while (*names && find(model, *names) < 0)
        names++;
    return find(model, *names);
}

void infill_find_tokens(struct chat_model *model)
{
    struct infill_tokens *fim = &model->infill;
    int32_t *const all[] = {&fim->prefix,     &fim->suffix, &fim->middle,
                            &fim->repository, &fim->file,   &fim->padding};
    for (size_t i = 0; i < ARRAY_SIZE(all); i++)
        if (*all[i] >= chat_model_vocab_size(model))
            *all[i] = -1;
    if (fim->repository < 0)
        fim->repository = find_any(model, repository_names);
    if (fim->file < 0)
        fim->file = find_any(model, file_names);

    /* Old converters gave Code Llama's ids to other models, in which they are ordinary tokens. */
    if (fim->prefix >= 0 && fim->suffix >= 0 && fim->middle >= 0 &&
        tokenizer_is_added(model->tokenizer, fim->prefix))
        return;
    for (const struct style *it = styles; it < styles + ARRAY_SIZE(styles); it++) {
        fim->prefix = find(model, it->prefix);
        fim->suffix = find(model, it->suffix);
        fim->middle = find(model, it->middle);
        if (fim->prefix >= 0 && fim->suffix >= 0 && (!it->middle || fim->middle >= 0))
            return;
    }
    fim->prefix = -1;
}

static void add_known(struct tokens *out, int32_t token)
{
    if (token >= 0)
        tokens_add(out, token);
}

static void add_range(struct tokens *out, const struct tokens *from, size_t first, size_t end)
{
    while (first < end)
        tokens_add(out, from->ids[first++]);
}

void infill_add_ends(const struct chat_model *model, struct tokens *out)
{
    const struct infill_tokens *fim = &model->infill;
    add_known(out, fim->prefix);
    add_known(out, fim->suffix);
    add_known(out, fim->middle);
    add_known(out, fim->repository);
    add_known(out, fim->file);
    add_known(out, fim->padding);
    for (const char *const *end = other_ends; *end; end++)
        add_known(out, find(model, *end));
}

static int encode(const struct chat_model *model, const char *text, size_t size, struct tokens *out,
                  struct error *error)
{
    CLEANUP(freep) char *untrusted = xcalloc(size + 1, 1);
    return tokenizer_encode(model->tokenizer, text, size, untrusted, out, error);
}

/* Some tokenizers put a space before all text, so this encodes after a newline, and drops that. */
static int encode_without_prefix_space(const struct chat_model *model, const char *text,
                                       size_t size, struct tokens *out, struct error *error)
{
    CLEANUP(tokens_free) struct tokens lead = {0};
    CLEANUP(tokens_free) struct tokens all = {0};
    CLEANUP(buf_free) struct buf longer = {0};
    int r = encode(model, "\n", 1, &lead, error);
    if (r < 0 || lead.n < 2)
        return r < 0 ? r : encode(model, text, size, out, error);
    buf_add_string(&longer, "\n");
    buf_add(&longer, text, size);
    r = encode(model, longer.data, longer.size, &all, error);
    add_range(out, &all, lead.n, all.n);
    return r;
}

static int encode_file(const struct chat_model *model, const char *name, struct json_object *text,
                       struct tokens *out, struct error *error)
{
    int32_t separator = model->infill.file;
    CLEANUP(buf_free) struct buf whole = {0};
    add_known(out, separator);
    if (separator >= 0)
        buf_printf(&whole, "%s\n", name);
    buf_add(&whole, json_object_get_string(text), json_object_get_string_len(text));
    if (separator < 0 && text)
        buf_add_string(&whole, "\n\n");
    return encode(model, buf_string(&whole), whole.size, out, error);
}

/*
 * Encodes the files as a repository that ends with the header of the file being written. `starts`
 * is [n_files + 1], and gets the position in `out` of each file and of that header.
 */
static int encode_files(const struct chat_model *model, struct json_object *files,
                        struct tokens *out, size_t *starts, struct error *error)
{
    int32_t repository = model->infill.repository;
    size_t n = json_length(files);
    if (n == 0)
        return 0;
    add_known(out, repository);
    int r = repository >= 0 ? encode(model, "project\n", strlen("project\n"), out, error) : 0;
    for (size_t i = 0; r >= 0 && i < n; i++) {
        struct json_object *file = json_object_array_get_idx(files, i);
        if (!json_get_string(file, "text"))
            return error_set(error, EINVAL,
                             "files[%zu] must be a map with a text, and maybe a name", i);
        starts[i] = out->n;
        r = encode_file(model, json_get_string(file, "name") ?: "file", json_get(file, "text"), out,
                        error);
    }
    starts[n] = out->n;
    return r < 0 ? r : encode_file(model, "current", NULL, out, error);
}

/* Drops whole files, from the first on, until at least `n_excess` tokens have gone. */
static void drop_files(struct tokens *context, const size_t *starts, size_t n_files,
                       size_t n_excess)
{
    size_t first = 0;
    while (first < n_files && starts[first] - starts[0] < n_excess)
        first++;
    if (first == n_files) {
        context->n = 0;
        return;
    }
    size_t end = context->n;
    context->n = starts[0];
    for (size_t i = starts[first]; i < end; i++)
        context->ids[context->n++] = context->ids[i];
}

int infill_encode(const struct chat_model *model, const struct input *input, struct encoded *out,
                  struct error *error)
{
    const struct infill_tokens *fim = &model->infill;
    if (fim->prefix < 0)
        return error_set(error, EINVAL,
                         "this model has no tokens for filling in the middle; use one that was "
                         "trained for it, such as Qwen2.5-Coder, or give no suffix");
    CLEANUP(tokens_free) struct tokens context = {0};
    CLEANUP(tokens_free) struct tokens prefix = {0};
    CLEANUP(tokens_free) struct tokens suffix = {0};
    CLEANUP(freep) size_t *starts = xcalloc(json_length(input->files) + 1, sizeof *starts);
    int r;
    if ((r = encode_files(model, input->files, &context, starts, error)) < 0 ||
        (r = encode(model, input->text, input->text_size, &prefix, error)) < 0 ||
        (r = encode_without_prefix_space(model, input->suffix, input->suffix_size, &suffix,
                                         error)) < 0)
        return r;

    size_t n_special = (tokenizer_bos(model->tokenizer) >= 0) + 2 + (fim->middle >= 0);
    size_t n_whole = n_special + context.n + prefix.n + suffix.n, n_prefix = prefix.n,
           n_suffix = suffix.n;
    if (input->truncate && n_whole >= (size_t)input->context) {
        /* Files go first. The suffix then keeps at least a quarter of the room that is left. */
        size_t wanted = input_truncated_size(input), room = wanted - MIN(wanted, n_special);
        drop_files(&context, starts, json_length(input->files), n_whole - wanted);
        room -= MIN(room, context.n);
        n_suffix = MIN(suffix.n, MAX(room / 4, room - MIN(room, prefix.n)));
        n_prefix = MIN(prefix.n, room - n_suffix);
    }

    struct tokens *tokens = &out->tokens;
    add_known(tokens, tokenizer_bos(model->tokenizer));
    add_range(tokens, &context, 0, context.n);
    for (int part = 0; part < 2; part++) {
        bool is_prefix = part == (fim->middle < 0);
        add_known(tokens, is_prefix ? fim->prefix : fim->suffix);
        if (is_prefix)
            add_range(tokens, &prefix, prefix.n - n_prefix, prefix.n);
        else
            add_range(tokens, &suffix, 0, n_suffix);
    }
    add_known(tokens, fim->middle);
    out->n_truncated = n_whole - tokens->n;
    out->start = REPLY_CONTINUING;
    return 0;
}

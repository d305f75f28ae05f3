#include "libkv/jinja/template.h"

#include <errno.h>

#include "common/base/alloc.h"
#include "common/base/utf8.h"
#include "libkv/jinja/interp.h"
#include "libkv/jinja/parser.h"

struct template
{
    struct vm vm; /* After parsing, only the arena is used: it holds the tree. */
    const struct ast *ast;
};

static void parse(struct vm *vm, void *context)
{
    const struct str *source = context;
    CONTAINER_OF(vm, struct template, vm)->ast =
        statement_parse_template(vm, source->bytes, source->size);
}

int template_parse(const char *source, size_t size, struct template **out, struct error *error)
{
    *out = NULL;
    if (size > TEMPLATE_SOURCE_MAX)
        return error_set(error, EFBIG, "%zu bytes are over the limit of %d", size,
                         TEMPLATE_SOURCE_MAX);
    size_t n_valid = utf8_valid_prefix(source, size);
    if (n_valid < size)
        return error_set(error, EINVAL, "invalid UTF-8 at byte %zu", n_valid);

    CLEANUP(template_freep) struct template *template = xcalloc(1, sizeof *template);
    template->vm.settings = (struct vm_settings){
        .max_steps = 64 * TEMPLATE_SOURCE_MAX,
        .max_memory_bytes = 256 * TEMPLATE_SOURCE_MAX,
        .max_text_bytes = TEMPLATE_SOURCE_MAX,
    };
    int r = vm_run(&template->vm, parse, &(struct str){.bytes = source, .size = size}, error);
    if (r < 0)
        return r;
    *out = TAKE(template);
    return 0;
}

void template_free(struct template *template)
{
    if (template)
        vm_free(&template->vm);
    free(template);
}

bool template_takes(struct vm *vm, const struct template *template, const char *name)
{
    return value_truth(dict_get_name(vm, template->ast->inputs, name));
}

struct str *template_render(struct vm *vm, const struct template *template,
                            const struct dict *inputs)
{
    struct interp interp = {.vm = vm, .ast = template->ast, .inputs = inputs};
    scope_enter(&interp, NULL);
    return exec_capture(&interp, template->ast->body).string;
}

#include "libkv/jinja/builtin.h"

#include <assert.h>

static const struct builtin *find(const struct builtin *table, const struct str *name)
{
    for (; name->size && table->name; table++)
        if (table->name[0] == name->bytes[0] && str_is(name, table->name))
            return table;
    return NULL;
}

const struct builtin *builtin_filter(const struct str *name)
{
    const struct builtin *filter = find(filter_text_table, name) ?: find(filter_list_table, name);
    return filter ?: find(filter_number_table, name);
}

const struct builtin *builtin_test(const struct str *name)
{
    return find(predicate_table, name);
}

const struct builtin *builtin_global(const struct str *name)
{
    return find(global_table, name);
}

const struct builtin *builtin_method(struct value self, const struct str *name)
{
    switch (self.type) {
    case VALUE_STRING:
        return find(method_string_table, name);
    case VALUE_LIST ... VALUE_RANGE:
        return find(method_list_table, name);
    case VALUE_DICT:
        return find(method_dict_table, name);
    case VALUE_LOOP:
        return find(loop_method_table, name);
    case VALUE_CYCLER:
        return find(global_cycler_table, name);
    default:
        return NULL;
    }
}

void builtin_fail_unknown(struct vm *vm, bool test, const struct str *name)
{
    vm_fail(vm, "unknown %s '%.*s'", test ? "test" : "filter", STR_ARG(name));
}

struct value builtin_bind(struct vm *vm, const struct builtin *builtin, struct value self)
{
    return (struct value){.type = VALUE_FUNCTION,
                          .function = VM_NEW(vm, struct function, builtin, self)};
}

struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          const struct args *args)
{
    if (!builtin->run)
        vm_fail(vm, "the method '%s' is refused: a template may not change a %s", builtin->name,
                value_type_name(self));
    struct call call = {.vm = vm, .self = self, .rest = *args, .variant = builtin->variant};
    size_t n_named = args->named ? args->named->n : 0;
    const char *param = builtin->params;

    for (size_t i = 0; *param && *param != '*'; i++) {
        assert(i < BUILTIN_PARAMS_MAX);
        struct str name = {.bytes = param};
        while (*param && *param != '?' && *param != ' ')
            param++;
        name.size = param - name.bytes;
        if (call.rest.n) {
            call.arg[i] = *call.rest.values++;
            call.rest.n--;
        } else if (n_named) {
            call.arg[i] = dict_get(vm, args->named, value_string(&name));
            n_named -= call.arg[i].type != VALUE_ABSENT;
        }
        if (call.arg[i].type == VALUE_ABSENT && *param != '?')
            vm_fail(vm, "'%s' needs the argument '%.*s'", builtin->name, STR_ARG(&name));
        param += *param == '?';
        param += *param == ' ';
    }
    if (*param != '*' && (call.rest.n || n_named))
        vm_fail(vm, "unexpected argument to %s(%s)", builtin->name, builtin->params);

    vm_enter(vm);
    struct value result = builtin->run(&call);
    vm_leave(vm);
    return result;
}

struct value builtin_call_method(struct vm *vm, struct value string, const char *name,
                                 size_t n_args, const struct value *values)
{
    const struct builtin *method =
        find(method_string_table, &(struct str){.bytes = name, .size = strlen(name)});
    assert(method && string.type == VALUE_STRING);
    return builtin_call(vm, method, string, &(struct args){values, n_args, NULL});
}

/* Jinja's global functions, and transformers' raise_exception and strftime_now. */
#include "common/base/utf8.h"
#include "libkv/jinja/builtin.h"
#include "libkv/jinja/repr.h"

enum { RANGE_MAX = 100000 }; /* the limit of Jinja's sandbox */

static struct value range(struct call *call)
{
    struct vm *vm = call->vm;
    bool has_start = call->arg[1].type != VALUE_ABSENT;
    int64_t start = has_start ? value_as_int(vm, call->arg[0]) : 0;
    int64_t stop = value_as_int(vm, call->arg[has_start]), step = builtin_int(call, 2, 1);
    if (step == 0)
        vm_fail(vm, "a range's step is zero");
    uint64_t n = 0;
    if (step > 0 && start < stop)
        n = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    else if (step < 0 && start > stop)
        n = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (n > RANGE_MAX)
        vm_fail(vm, "a range is over the limit of %d items", RANGE_MAX);

    struct array *numbers = VM_NEW(vm, struct array, .first = start, .step = step, .n = n);
    numbers->untrusted = call->arg[0].untrusted || call->arg[1].untrusted || call->arg[2].untrusted;
    return value_array(VALUE_RANGE, numbers);
}

static void add_pairs(struct vm *vm, struct dict *dict, const struct array *pairs)
{
    for (size_t i = 0; i < pairs->n; i++) {
        const struct array *pair = value_items(vm, array_at(pairs, i));
        if (pair->n != 2)
            vm_fail(vm, "expected a key and a value, not %zu items", pair->n);
        dict_set(vm, dict, array_at(pair, 0), array_at(pair, 1));
    }
}

/* dict() and namespace(). The variant is the type of the result. */
static struct value mapping(struct call *call)
{
    struct vm *vm = call->vm;
    struct dict *dict = dict_new(vm);
    if (call->rest.n > 1)
        vm_fail(vm, "expected at most one positional argument");
    if (call->rest.n && call->rest.values[0].type == VALUE_DICT)
        dict_update(vm, dict, call->rest.values[0].dict);
    else if (call->rest.n)
        add_pairs(vm, dict, value_items(vm, call->rest.values[0]));
    if (call->rest.named)
        dict_update(vm, dict, call->rest.named);
    return (struct value){.type = call->variant, .dict = dict};
}

/* A joiner's `self` is an iterator over ("", separator), whose last item is never consumed. */
static struct value call_joiner(struct call *call)
{
    struct array *results = call->self.array;
    return array_at(results->n > 1 ? array_take(call->vm, results, 1) : results, 0);
}

static struct value joiner(struct call *call)
{
    static const struct builtin builtin = {"joiner", call_joiner, "", 0};
    struct vm *vm = call->vm;
    struct value separator = value_or(call->arg[0], value_string(str_literal(vm, ", ")));
    struct value results = array_pair(vm, value_string(str_literal(vm, "")), separator);
    return builtin_bind(vm, &builtin, value_array(VALUE_ITERATOR, results.array));
}

static struct value cycler(struct call *call)
{
    if (!call->rest.n)
        vm_fail(call->vm, "'cycler' needs something to cycle through");
    const struct array *items = array_tuple(call->vm, call->rest.values, call->rest.n).array;
    return (struct value){.type = VALUE_CYCLER,
                          .cycler = VM_NEW(call->vm, struct cycler, items, 0)};
}

static struct value cycler_next(struct call *call)
{
    struct cycler *state = call->self.cycler;
    struct value item = array_at(state->items, state->index);
    state->index = (state->index + 1) % state->items->n;
    return item;
}

static struct value cycler_reset(struct call *call)
{
    call->self.cycler->index = 0;
    return NONE;
}

const struct builtin global_cycler_table[] = {
    {"next", cycler_next, "", 0},
    {"reset", cycler_reset, "", 0},
    {0},
};

static struct value raise_exception(struct call *call)
{
    const struct str *message = repr_str(call->vm, call->arg[0]);
    vm_fail(call->vm, "%.*s", STR_ARG(message));
}

/*
 * Translates a Python time format for strftime. transformers' datetime has no time zone, so %z and
 * %Z print nothing. Our clock has no microseconds, so %f prints zeros.
 */
static const char *c_time_format(struct vm *vm, const struct str *format)
{
    struct str_builder out = {.vm = vm};
    /* The leading space ensures that strftime returns 0 only on failure. */
    str_add_untrusted(&out, " ");
    for (size_t at = 0; at < format->size; at++) {
        char next = format->bytes[at] == '%' && at + 1 < format->size ? format->bytes[++at] : '\0';
        if (next == 'f')
            str_add_untrusted(&out, "000000");
        else if (next != 'z' && next != 'Z')
            str_add_part(&out, format, next ? at - 1 : at, at + 1);
    }
    return str_to_c(vm, str_finish(&out));
}

static struct value strftime_now(struct call *call)
{
    struct vm *vm = call->vm;
    const struct str *format = value_as_string(vm, call->arg[0]);
    size_t capacity = 256 + 16 * format->size, size = 0;
    char *text = vm_alloc(vm, capacity, 1);
    struct tm now;
    vm_charge(vm, capacity);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    if (localtime_r(&vm->settings.now, &now))
        size = strftime(text, capacity, c_time_format(vm, format), &now);
#pragma GCC diagnostic pop
    if (!size || utf8_valid_prefix(text, size) < size)
        vm_fail(vm, "cannot write the time as '%.*s'", STR_ARG(format));
    return value_string(str_new(vm, text + 1, size - 1, str_all_trusted(vm, format)));
}

const struct builtin global_table[] = {
    {"cycler", cycler, "*", 0},
    {"dict", mapping, "*", VALUE_DICT},
    {"joiner", joiner, "sep?", 0},
    {"namespace", mapping, "*", VALUE_NAMESPACE},
    {"raise_exception", raise_exception, "message", 0},
    {"range", range, "start stop? step?", 0},
    {"strftime_now", strftime_now, "format", 0},
    {0},
};

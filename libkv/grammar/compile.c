/*
 * Each rule stands for a set of schemas that a value must satisfy together, much as a state of the
 * subset construction stands for a set of NFA states. `allOf` and `$ref` add schemas to a set, and
 * `anyOf` splits a set into one set for each alternative. So keywords may stand beside `$ref` and
 * `anyOf` without any special case.
 *
 * Sets are memoised and compiled from a work list, so a recursive reference becomes a cycle of
 * rules. The number of sets can grow exponentially, which a work budget bounds.
 */
#include "libkv/grammar/compile.h"

#include <errno.h>
#include <math.h>

#include "common/base/alloc.h"
#include "libkv/grammar/schema.h"
#include "libkv/grammar/validate.h"

struct compiler {
    struct grammar *grammar;
    struct schemas all;
    struct json_object *known; /* maps a set's indices, as a string, to its rule */
    struct pending {
        struct schemas set;
        int32_t rule; /* an alternation that has no parts yet */
    } * pending;      /* [n_pending]: the work list */
    size_t n_pending, capacity;
    int64_t *work; /* the budget left; each operation is charged about its time or memory */
};

static bool is_over_budget(const struct compiler *c)
{
    return *c->work <= 0 || c->grammar->n_rules >= GRAMMAR_RULES_MAX;
}

/* Whether the schema has no constraint but its `all_of`, like a `$ref` with a description. */
static bool is_transparent(const struct schema *schema)
{
    return schema->types == TYPE_ANY && !schema->hinted_types && !schema->values &&
           !schema->any_of.n;
}

/* Keeps the set sorted by index. False if the schema was already in it. */
static bool insert(struct schemas *set, struct schema *schema)
{
    size_t place = set->n;
    while (place > 0 && set->items[place - 1]->index > schema->index)
        place--;
    if (place > 0 && set->items[place - 1] == schema)
        return false;
    schemas_add(set, schema);
    for (size_t i = set->n - 1; i > place; i--)
        set->items[i] = set->items[i - 1];
    set->items[place] = schema;
    return true;
}

/* Adds a schema to the set, and everything in its `all_of`. */
static void include(struct compiler *c, struct schemas *set, struct schema *schema)
{
    if (!schema || (*c->work -= 1 + (int64_t)set->n / 8) <= 0 ||
        (!is_transparent(schema) && !insert(set, schema)))
        return;
    for (size_t i = 0; i < schema->all_of.n; i++)
        include(c, set, schema->all_of.items[i]);
}

/* Returns the set's rule, queuing a new set for compilation. Takes ownership of the set. */
static int32_t rule_for(struct compiler *c, struct schemas set)
{
    CLEANUP(buf_free) struct buf name = {0};
    for (size_t i = 0; i < set.n; i++)
        buf_printf(&name, "%x ", set.items[i]->index);
    *c->work -= 1 + (int64_t)set.n;
    struct json_object *known = json_get(c->known, buf_string(&name));
    if (known) {
        free(set.items);
        return json_object_get_int(known);
    }
    int32_t rule = grammar_add(c->grammar, (struct rule){.kind = RULE_ALTERNATION});
    json_object_object_add(c->known, buf_string(&name), json_object_new_int(rule));
    GROW(c->pending, c->capacity, c->n_pending + 1);
    c->pending[c->n_pending++] = (struct pending){set, rule};
    return rule;
}

/* Gives `rule` an alternative for each branch of `branching`, joined with the rest of the set. */
static void split_any_of(struct compiler *c, const struct schemas *set,
                         const struct schema *branching, int32_t rule)
{
    for (size_t i = 0; i < branching->any_of.n && !is_over_budget(c); i++) {
        struct schemas branch = {0};
        for (size_t j = 0; j < set->n; j++)
            if (set->items[j] != branching)
                schemas_add(&branch, set->items[j]);
        include(c, &branch, branching->any_of.items[i]);
        grammar_add_part(c->grammar, rule, rule_for(c, branch));
    }
}

/*
 * A rule for the enum values that satisfy the rest of the set. Each schema is checked without its
 * `all_of`, whose members are in the set themselves.
 */
static int32_t compile_values(struct compiler *c, const struct schemas *set,
                              const struct schema *enumeration)
{
    int32_t literals = grammar_literal_set(c->grammar);
    for (size_t i = 0; i < json_length(enumeration->values) && !is_over_budget(c); i++) {
        struct json_object *value = json_object_array_get_idx(enumeration->values, i);
        bool is_valid = true;
        for (size_t j = 0; j < set->n && is_valid; j++) {
            struct schema alone = *set->items[j];
            alone.all_of.n = 0;
            is_valid = set->items[j] == enumeration || validate(&c->all, &alone, value, c->work);
        }
        CLEANUP(buf_free) struct buf text = {0};
        json_append(&text, value, JSON_PYTHON);
        *c->work -= 4 + (int64_t)text.size / 4;
        if (is_valid)
            grammar_add_literal(c->grammar, literals, text.data, text.size, RULE_NONE);
    }
    return literals;
}

static void narrow(struct count_range *range, struct count_range other)
{
    *range = (struct count_range){MAX(range->min, other.min), MIN(range->max, other.max)};
}

/*
 * Intersects the set's types and limits. If no schema restricts the type, the result has the types
 * that the other keywords apply to.
 */
static struct schema merge(const struct schemas *set)
{
    struct schema all = {.types = TYPE_ANY,
                         .minimum.value = -INFINITY,
                         .maximum.value = INFINITY,
                         .length.max = COUNT_ANY,
                         .n_items.max = COUNT_ANY};
    for (size_t i = 0; i < set->n; i++) {
        const struct schema *schema = set->items[i];
        all.types &= schema->types;
        all.hinted_types |= schema->hinted_types;
        schema_tighten(&all.minimum, schema->minimum, 1);
        schema_tighten(&all.maximum, schema->maximum, -1);
        narrow(&all.length, schema->length);
        narrow(&all.n_items, schema->n_items);
        all.prefix_items.n = MAX(all.prefix_items.n, schema->prefix_items.n);
    }
    if (all.types == TYPE_ANY && all.hinted_types)
        all.types = all.hinted_types;
    return all;
}

/* Encloses `inside` in brackets that count towards GRAMMAR_DEPTH_MAX. */
static int32_t nest(struct compiler *c, const char *open, int32_t inside, const char *close)
{
    int32_t rule = grammar_enclose(c->grammar, open, inside, close);
    c->grammar->rules[rule].nests = true;
    return rule;
}

static int32_t compile_array(struct compiler *c, const struct schemas *set,
                             const struct schema *merged)
{
    int32_t items = grammar_repeat(c->grammar, ", ", merged->n_items.min, merged->n_items.max);
    for (size_t index = 0; index <= merged->prefix_items.n; index++) {
        struct schemas item = {0};
        for (size_t i = 0; i < set->n && !is_over_budget(c); i++, --*c->work)
            include(c, &item, schema_of_item(set->items[i], index));
        grammar_add_part(c->grammar, items, rule_for(c, item));
    }
    return nest(c, "[", items, "]");
}

/* The rule for a member's value. A NULL `name` means a member that no schema names. */
static int32_t rule_for_member(struct compiler *c, const struct schemas *set, const char *name)
{
    struct schemas member = {0};
    for (size_t i = 0; i < set->n && charge_name_lookup(c->work, name ?: ""); i++)
        include(c, &member,
                name ? schema_of_property(&c->all, set->items[i], name)
                     : set->items[i]->additional);
    return rule_for(c, member);
}

/* Returns a map from the names of an object's members, in order, to whether each is required. */
static struct json_object *list_members(struct compiler *c, const struct schemas *set)
{
    struct json_object *members = json_object_new_object();
    for (size_t i = 0; i < set->n; i++) {
        if (!set->items[i]->properties)
            continue;
        json_object_object_foreach (set->items[i]->properties, name, index)
            if (index && charge_name_lookup(c->work, name))
                json_object_object_add(members, name, json_object_new_boolean(false));
    }
    for (size_t i = 0; i < set->n; i++) {
        struct json_object *required = set->items[i]->required;
        for (size_t j = 0; j < json_length(required); j++) {
            const char *name = json_object_get_string(json_object_array_get_idx(required, j));
            if (charge_name_lookup(c->work, name))
                json_object_object_add(members, name, json_object_new_boolean(true));
        }
    }
    return members;
}

/* The text before the value of any member but an object's first: `, "name": `. */
static struct buf member_prefix(const char *name)
{
    struct json_writer writer = {.layout = JSON_PYTHON, .has_items = true};
    json_write_raw(&writer, name, "", 0);
    return writer.text;
}

/*
 * An automaton for an object's members. Node n means that member n - 1 was the last written, and
 * node 0 that none was. A member may follow any earlier node, provided that no required member is
 * skipped. Its transition from node 0 has no comma, and its other transition has one.
 */
static int32_t compile_members(struct compiler *c, const struct schemas *set,
                               struct json_object *members)
{
    int32_t automaton = grammar_add(c->grammar, (struct rule){.kind = RULE_AUTOMATON});
    uint32_t index = 0;
    uint32_t earliest = 0; /* the node after the last required member so far */
    json_object_object_foreach (members, name, required) {
        CLEANUP(buf_free) struct buf text = member_prefix(name);
        *c->work -= 16 + (int64_t)text.size / 2;
        if (is_over_budget(c))
            break;
        struct transition transition = {.next = index + 1,
                                        .then = rule_for_member(c, set, name),
                                        .required = json_object_get_boolean(required)};
        if (earliest == 0)
            grammar_add_transition(c->grammar, automaton, text.data + 2, text.size - 2, transition);
        transition.from = MAX(earliest, 1);
        transition.to = index++;
        if (transition.from <= transition.to)
            grammar_add_transition(c->grammar, automaton, text.data, text.size, transition);
        earliest = transition.required ? index : earliest;
    }
    c->grammar->rules[automaton].min = earliest;
    return automaton;
}

/* Any number of members, with any names. */
static int32_t compile_any_members(struct compiler *c, const struct schemas *set)
{
    struct grammar *grammar = c->grammar;
    int32_t member = grammar_enclose(
        grammar, "", grammar_add(grammar, (struct rule){RULE_STRING, .max = COUNT_ANY}), ": ");
    grammar_add_part(grammar, member, rule_for_member(c, set, NULL));
    int32_t members = grammar_repeat(grammar, ", ", 0, COUNT_ANY);
    grammar_add_part(grammar, members, member);
    return members;
}

/* An empty `properties` means no members, unless `additionalProperties` describes some. */
static int32_t compile_object(struct compiler *c, const struct schemas *set)
{
    CLEANUP(json_object_putp) struct json_object *members = list_members(c, set);
    bool is_open = json_object_object_length(members) == 0;
    for (size_t i = 0; i < set->n; i++)
        is_open &= !set->items[i]->properties || set->items[i]->additional;
    return nest(c, "{", is_open ? compile_any_members(c, set) : compile_members(c, set, members),
                "}");
}

/* Gives `rule` an alternative for each JSON type that the set allows. */
static void compile_types(struct compiler *c, const struct schemas *set, int32_t rule)
{
    struct grammar *grammar = c->grammar;
    struct schema merged = merge(set);
    if (merged.types & TYPE_OBJECT)
        grammar_add_part(grammar, rule, compile_object(c, set));
    if (merged.types & TYPE_ARRAY)
        grammar_add_part(grammar, rule, compile_array(c, set, &merged));
    if (merged.types & TYPE_STRING) {
        struct rule string = {RULE_STRING, .min = merged.length.min, .max = merged.length.max};
        grammar_add_part(grammar, rule, grammar_add(grammar, string));
    }
    if (merged.types & TYPE_NUMBER) {
        struct rule number = {RULE_NUMBER,
                              .numbers = number_range_new(merged.minimum, merged.maximum,
                                                          merged.types & TYPE_FRACTION)};
        grammar_add_part(grammar, rule, grammar_add(grammar, number));
        *c->work -= 64;
    }
    if (merged.types & TYPE_BOOLEAN) {
        int32_t literals = grammar_literal(grammar, "true");
        grammar_add_literal(grammar, literals, "false", sizeof "false" - 1, RULE_NONE);
        grammar_add_part(grammar, rule, literals);
    }
    if (merged.types & TYPE_NULL)
        grammar_add_part(grammar, rule, grammar_literal(grammar, "null"));
}

static void compile_set(struct compiler *c, const struct schemas *set, int32_t rule)
{
    const struct schema *enumeration = NULL, *branching = NULL;
    for (size_t i = set->n; i-- > 0;) {
        enumeration = set->items[i]->values ? set->items[i] : enumeration;
        branching = set->items[i]->any_of.n ? set->items[i] : branching;
    }
    if (enumeration)
        grammar_add_part(c->grammar, rule, compile_values(c, set, enumeration));
    else if (branching)
        split_any_of(c, set, branching, rule);
    else
        compile_types(c, set, rule);
}

int32_t compile_schema(struct grammar *grammar, struct json_object *json,
                       struct compile_options options, struct error *error)
{
    struct compiler c = {grammar, .work = options.work};
    int r = schemas_read(json, options.ignored, &c.all, error);
    if (r < 0) {
        schemas_free(&c.all);
        return r;
    }
    struct schema object = merge(&(struct schemas){0});
    object.index = (int)c.all.n;
    object.types = TYPE_OBJECT;
    struct schemas root = {0};
    include(&c, &root, c.all.items[0]);
    include(&c, &root, options.only_objects ? &object : NULL);

    c.known = json_object_new_object();
    int32_t rule = rule_for(&c, root);
    for (size_t i = 0; i < c.n_pending; i++) {
        struct pending next = c.pending[i];
        if (!is_over_budget(&c))
            compile_set(&c, &next.set, next.rule);
        free(next.set.items);
    }
    free(c.pending);
    json_object_put(c.known);
    schemas_free(&c.all);
    return is_over_budget(&c)
               ? error_set(error, E2BIG, "it is too large, or its alternatives multiply too much")
               : rule;
}

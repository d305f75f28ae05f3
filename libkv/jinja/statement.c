/*
 * Parses statements. A tag's function starts after the tag's name and stops before the last `%}`.
 *
 * Macro definitions, call blocks, set blocks and filter blocks have no node kinds of their own:
 * each becomes a NODE_SET or a NODE_PRINT of an expression that holds a body.
 */
#include "libkv/jinja/builtin.h"
#include "libkv/jinja/parser.h"

static struct node *parse_statement(struct parser *parser);

static bool sees_closing_tag(const struct parser *parser)
{
    if (!parser_sees(parser, "{%"))
        return parser->token->kind == TOKEN_END;
    const struct str *name = parser->token[1].lexeme;
    return str_is(name, "else") || str_is(name, "elif") ||
           (name->size >= 3 && memcmp(name->bytes, "end", 3) == 0);
}

static struct node *parse_statements(struct parser *parser)
{
    struct node *body = NULL;
    parser_enter(parser);
    for (struct node **tail = &body; !sees_closing_tag(parser);)
        tail = parser_link(tail, parse_statement(parser));
    parser_leave(parser);
    return body;
}

/* Parses from the `%}` of an opening tag to just before the name of the closing tag. */
static struct node *parse_body(struct parser *parser)
{
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    struct node *body = parse_statements(parser);
    parser_accept(parser, "{%");
    return body;
}

static struct node *parse_body_until(struct parser *parser, const char *end)
{
    struct node *body = parse_body(parser);
    parser_expect(parser, end);
    return body;
}

static struct node *statement(struct parser *parser, enum node_kind kind, struct node *left,
                              struct node *right)
{
    struct node *node = parser_node(parser, kind, left);
    node->right = right;
    node->line = left ? left->line : right->line;
    return node;
}

static struct node *parse_variable(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_VARIABLE, NULL);
    node->name = parser_name(parser);
    return node;
}

static struct node *parse_target(struct parser *parser);

static struct node *parse_one_target(struct parser *parser)
{
    struct node *node;
    if (parser_accept(parser, "(")) {
        parser_enter(parser);
        node = parse_target(parser);
        parser_expect(parser, ")");
        parser_leave(parser);
        return node;
    }
    node = parse_variable(parser);
    if (parser_accept(parser, ".")) {
        node = parser_node(parser, NODE_ATTRIBUTE, node);
        node->name = parser_name(parser);
    }
    return node;
}

static struct node *parse_target(struct parser *parser)
{
    struct node *first = parse_one_target(parser);
    if (!parser_sees(parser, ","))
        return first;
    struct node *tuple = parser_node(parser, NODE_TUPLE, NULL);
    struct node **tail = parser_link(&tuple->items, first);
    while (parser_accept(parser, ",") && !parser_sees(parser, ")"))
        tail = parser_link(tail, parse_one_target(parser));
    return tuple;
}

static void note_assigned(struct parser *parser, const struct node *target)
{
    if (target->kind == NODE_VARIABLE)
        parser_note_use(parser, target->name, false);
    for (const struct node *item = target->items; item; item = item->next)
        note_assigned(parser, item);
}

static struct node *parse_print(struct parser *parser)
{
    return statement(parser, NODE_PRINT, NULL, expression_parse_tuple(parser, true));
}

static struct node *parse_if(struct parser *parser)
{
    const struct node *unknown = parser->unknown;
    struct node *first = NULL, **branch = &first;
    do {
        struct node *node = *branch = parser_node(parser, NODE_IF, NULL);
        node->condition = expression_parse_tuple(parser, false);
        node->body = parse_body(parser);
        branch = &node->otherwise;
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        *branch = parse_body(parser);
    parser_expect(parser, "endif");
    parser->unknown = unknown;
    return first;
}

static struct node *parse_for(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_FOR, parse_target(parser));
    parser_expect(parser, "in");
    node->right = expression_parse_tuple(parser, false);
    note_assigned(parser, node->left);
    if (parser_accept(parser, "if"))
        node->condition = expression_parse(parser);
    node->recursive = parser_accept(parser, "recursive");

    bool in_loop = parser->in_loop;
    parser->in_loop = true;
    node->body = parse_body(parser);
    parser->in_loop = in_loop && !node->recursive;
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser);
    parser->in_loop = in_loop;
    parser_expect(parser, "endfor");
    return node;
}

static struct node *parse_jump(struct parser *parser, enum node_kind kind)
{
    if (!parser->in_loop)
        vm_fail(parser->vm, "'%s' is outside a loop", kind == NODE_BREAK ? "break" : "continue");
    return parser_node(parser, kind, NULL);
}

static struct node *parse_break(struct parser *parser)
{
    return parse_jump(parser, NODE_BREAK);
}

static struct node *parse_continue(struct parser *parser)
{
    return parse_jump(parser, NODE_CONTINUE);
}

static struct node *parse_capture(struct parser *parser, bool filtered, const char *end)
{
    struct node *capture = parser_node(parser, NODE_CAPTURE, NULL);
    struct node *node = filtered ? expression_parse_filters(parser, capture) : capture;
    capture->body = parse_body_until(parser, end);
    return node;
}

static struct node *parse_set(struct parser *parser)
{
    struct node *target = parse_target(parser);
    struct node *value = parser_accept(parser, "=")
                             ? expression_parse_tuple(parser, true)
                             : parse_capture(parser, parser_accept(parser, "|"), "endset");
    note_assigned(parser, target);
    return statement(parser, NODE_SET, target, value);
}

static struct node *parse_filter(struct parser *parser)
{
    return statement(parser, NODE_PRINT, NULL, parse_capture(parser, true, "endfilter"));
}

static struct node *parse_with(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_WITH, NULL);
    for (struct node **tail = &node->items; !parser_sees(parser, "%}");) {
        if (node->items)
            parser_expect(parser, ",");
        struct node *target = parse_target(parser);
        parser_expect(parser, "=");
        tail = parser_link(tail, statement(parser, NODE_SET, target, expression_parse(parser)));
        note_assigned(parser, target);
    }
    node->body = parse_body_until(parser, "endwith");
    return node;
}

/* transformers marks the assistant's text with `generation`. Here the tag only opens a scope. */
static struct node *parse_generation(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_WITH, NULL);
    node->body = parse_body_until(parser, "endgeneration");
    return node;
}

/* Parses a macro's parameters, starting after the opening bracket. */
static void parse_parameters(struct parser *parser, struct node *macro)
{
    for (struct node **tail = &macro->items; parser_more(parser, !macro->items, ")");) {
        struct node *parameter = parser_node(parser, NODE_KEYWORD, NULL);
        parameter->name = parser_name(parser);
        if (parser_accept(parser, "="))
            parameter->left = expression_parse(parser);
        parser_note_use(parser, parameter->name, false);
        tail = parser_link(tail, parameter);
    }
}

static void parse_macro_body(struct parser *parser, struct node *macro, const char *end)
{
    struct parser outer = *parser;
    parser->in_loop = false;
    parser->uses = 0;
    macro->body = parse_body_until(parser, end);
    macro->uses = parser->uses;
    parser->in_loop = outer.in_loop;
    parser->uses |= outer.uses;
}

static struct node *parse_macro(struct parser *parser)
{
    struct node *target = parse_variable(parser), *macro = parser_node(parser, NODE_MACRO, NULL);
    macro->name = target->name;
    note_assigned(parser, target);
    parser_expect(parser, "(");
    parse_parameters(parser, macro);
    parse_macro_body(parser, macro, "endmacro");
    return statement(parser, NODE_SET, target, macro);
}

/* A call block's body becomes a macro, passed as the argument `caller`. */
static struct node *parse_call(struct parser *parser)
{
    struct node *macro = parser_node(parser, NODE_MACRO, NULL);
    struct node *argument = parser_node(parser, NODE_KEYWORD, macro);
    macro->name = argument->name = parser->ast->implicit[IMPLICIT_CALLER];
    if (parser_accept(parser, "("))
        parse_parameters(parser, macro);
    struct node *call = expression_parse(parser);
    if (call->kind != NODE_CALL)
        vm_fail(parser->vm, "'call' needs a call to a macro");
    parse_macro_body(parser, macro, "endcall");

    struct node **tail = &call->items;
    while (*tail)
        tail = &(*tail)->next;
    *tail = argument;
    return statement(parser, NODE_PRINT, NULL, call);
}

static struct node *parse_tag(struct parser *parser)
{
    static const struct {
        const char *name;
        struct node *(*parse)(struct parser *parser);
    } tags[] = {
        {"break", parse_break},   {"call", parse_call},   {"continue", parse_continue},
        {"filter", parse_filter}, {"for", parse_for},     {"generation", parse_generation},
        {"if", parse_if},         {"macro", parse_macro}, {"print", parse_print},
        {"set", parse_set},       {"with", parse_with},
    };
    for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
        if (parser_accept(parser, tags[i].name))
            return tags[i].parse(parser);
    const struct str *name = parser_name(parser);
    vm_fail(parser->vm, "unknown tag '%.*s'", STR_ARG(name));
}

static struct node *parse_statement(struct parser *parser)
{
    const struct token *token = parser_take(parser);
    if (token->kind == TOKEN_TEXT) {
        struct node *text = parser_node(parser, NODE_CONSTANT, NULL);
        text->value = value_string(token->lexeme);
        return statement(parser, NODE_PRINT, NULL, text);
    }
    bool tag = str_is(token->lexeme, "{%");
    struct node *node = tag ? parse_tag(parser) : parse_print(parser);
    parser_expect(parser, tag ? "%}" : "}}");
    return node;
}

struct ast *statement_parse_template(struct vm *vm, const char *source, size_t size)
{
    struct parser parser;
    parser_init(&parser, vm, source, size);
    parser.ast->body = parse_statements(&parser);
    if (parser_accept(&parser, "{%"))
        vm_fail(vm, "'%.*s' closes nothing", STR_ARG(parser.token->lexeme));
    if (parser.unknown) {
        vm->line = parser.unknown->line;
        builtin_fail_unknown(vm, parser.unknown->kind == NODE_TEST, parser.unknown->name);
    }
    return parser.ast;
}

/* Parses expressions by recursive descent. Functions go from tightest precedence to loosest. */
#include "libkv/jinja/builtin.h"
#include "libkv/jinja/parser.h"

static struct node *constant(struct parser *parser, struct value value)
{
    struct node *node = parser_node(parser, NODE_CONSTANT, NULL);
    node->value = value;
    if (value.type == VALUE_STRING)
        /* Cache the length here, because threads share the tree and must not write to it. */
        str_length(parser->vm, value.string);
    return node;
}

static struct node *parse_literal(struct parser *parser)
{
    struct value value = parser_take(parser)->value;
    while (value.type == VALUE_STRING && parser->token->value.type == VALUE_STRING)
        value.string = str_concat(parser->vm, value.string, parser_take(parser)->value.string);
    if (value.type == VALUE_STRING)
        /* Threads share the literal, so str_concat must not extend it in place. */
        value.string->buffer = NULL;
    return constant(parser, value);
}

static struct node *parse_name(struct parser *parser)
{
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return constant(parser, value_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return constant(parser, value_bool(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return constant(parser, NONE);
    struct str *name = parser_name(parser);
    struct node *node = parser_node(parser, NODE_VARIABLE, NULL);
    node->name = name;
    parser_note_use(parser, name, true);
    return node;
}

static struct node *parse_collection(struct parser *parser, enum node_kind kind, const char *closer)
{
    struct node *node = parser_node(parser, kind, NULL), **tail = &node->items;
    while (parser_more(parser, !node->items, closer)) {
        tail = parser_link(tail, expression_parse(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            tail = parser_link(tail, expression_parse(parser));
        }
    }
    return node;
}

static struct node *parse_primary(struct parser *parser)
{
    if (parser->token->kind == TOKEN_LITERAL)
        return parse_literal(parser);
    if (parser->token->kind == TOKEN_NAME)
        return parse_name(parser);
    if (parser_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (parser_accept(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!parser_accept(parser, "("))
        parser_fail(parser, "an expression");
    struct node *node = parser_sees(parser, ")") ? parser_node(parser, NODE_TUPLE, NULL)
                                                 : expression_parse_tuple(parser, true);
    parser_expect(parser, ")");
    return node;
}

static struct node *parse_argument(struct parser *parser)
{
    if (parser_accept(parser, "*"))
        return parser_node(parser, NODE_SPLAT, expression_parse(parser));
    if (parser_accept(parser, "**"))
        return parser_node(parser, NODE_SPLAT_NAMED, expression_parse(parser));
    if (parser->token->kind != TOKEN_NAME || !str_is(parser->token[1].lexeme, "="))
        return expression_parse(parser);
    struct str *name = parser_name(parser);
    parser_expect(parser, "=");
    struct node *node = parser_node(parser, NODE_KEYWORD, expression_parse(parser));
    node->name = name;
    return node;
}

/* Parses a call's arguments, starting after the opening bracket. */
static struct node *parse_arguments(struct parser *parser, struct node *call)
{
    for (struct node **tail = &call->items; parser_more(parser, !call->items, ")");)
        tail = parser_link(tail, parse_argument(parser));
    return call;
}

static struct node *parse_bound(struct parser *parser)
{
    bool omitted = parser_sees(parser, ":") || parser_sees(parser, "]");
    return omitted ? constant(parser, NONE) : expression_parse(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, NODE_INDEX, subject);
    struct node *first =
        parser_sees(parser, ":") ? constant(parser, NONE) : expression_parse_tuple(parser, true);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next =
            parser_accept(parser, ":") ? parse_bound(parser) : constant(parser, NONE);
    } else {
        node->right = first;
    }
    parser_expect(parser, "]");
    return node;
}

static struct node *parse_attribute(struct parser *parser, struct node *subject)
{
    bool index = parser->token->value.type == VALUE_INT;
    struct node *node = parser_node(parser, index ? NODE_INDEX : NODE_ATTRIBUTE, subject);
    if (index)
        node->right = parse_literal(parser);
    else
        node->name = parser_name(parser);
    return node;
}

static struct node *parse_postfix(struct parser *parser, struct node *node)
{
    for (;;) {
        if (parser_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_arguments(parser, parser_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

static struct node *parse_builtin(struct parser *parser, enum node_kind kind, struct node *subject)
{
    struct node *node = parser_node(parser, kind, subject);
    node->name = parser_name(parser);
    node->builtin = kind == NODE_FILTER ? builtin_filter(node->name) : builtin_test(node->name);
    if (!node->builtin && !parser->unknown)
        parser->unknown = node;
    return node;
}

struct node *expression_parse_filters(struct parser *parser, struct node *subject)
{
    do {
        subject = parse_builtin(parser, NODE_FILTER, subject);
        if (parser_accept(parser, "("))
            parse_arguments(parser, subject);
    } while (parser_accept(parser, "|"));
    return subject;
}

/* A test's single argument needs no brackets: `x is divisibleby 3`. */
static bool sees_bare_argument(const struct parser *parser)
{
    if (parser->token->kind == TOKEN_NAME)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
               !parser_sees(parser, "and");
    return parser->token->kind == TOKEN_LITERAL || parser_sees(parser, "[") ||
           parser_sees(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *subject)
{
    bool negated = parser_accept(parser, "not");
    struct node *node = parse_builtin(parser, NODE_TEST, subject);
    if (parser_accept(parser, "("))
        parse_arguments(parser, node);
    else if (sees_bare_argument(parser))
        node->items = parse_postfix(parser, parse_primary(parser));
    return negated ? parser_node(parser, NODE_NOT, node) : node;
}

static struct node *parse_signed(struct parser *parser)
{
    bool minus = parser_accept(parser, "-");
    if (!minus && !parser_accept(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));
    parser_enter(parser);
    struct node *node = parser_node(parser, NODE_SIGN, parse_signed(parser));
    node->op = minus ? BINARY_SUBTRACT : BINARY_ADD;
    parser_leave(parser);
    return node;
}

static struct node *parse_filtered(struct parser *parser)
{
    for (struct node *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            node = expression_parse_filters(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_arguments(parser, parser_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

/* If the next token is an operator of precedence `level`, consumes it and returns its node. */
static struct node *accept_operator(struct parser *parser, enum binary_level level)
{
    for (enum binary_op op = 0; op < N_BINARY_OPS; op++) {
        if (binary_ops[op].level != level)
            continue;
        bool found = op == BINARY_NOT_IN ? parser_accept(parser, "not")
                                         : parser_accept(parser, binary_ops[op].symbol);
        if (!found)
            continue;
        if (op == BINARY_NOT_IN)
            parser_expect(parser, "in");
        struct node *node = parser_node(parser, NODE_BINARY, NULL);
        node->op = op;
        return node;
    }
    return NULL;
}

/* In Jinja every arithmetic operator is left-associative, even `**`. */
static struct node *parse_arithmetic(struct parser *parser, enum binary_level level)
{
    if (level > LEVEL_POWER)
        return parse_filtered(parser);
    struct node *left = parse_arithmetic(parser, level + 1);
    for (struct node *node; (node = accept_operator(parser, level)); left = node) {
        node->left = left;
        node->right = parse_arithmetic(parser, level + 1);
    }
    return left;
}

static struct node *parse_comparison(struct parser *parser)
{
    struct node *left = parse_arithmetic(parser, LEVEL_SUM), *links = NULL, **tail = &links;
    for (struct node *link; (link = accept_operator(parser, LEVEL_COMPARE));) {
        link->right = parse_arithmetic(parser, LEVEL_SUM);
        tail = parser_link(tail, link);
    }
    if (!links)
        return left;
    struct node *node = parser_node(parser, NODE_COMPARE, left);
    node->items = links;
    return node;
}

static struct node *parse_not(struct parser *parser)
{
    parser_enter(parser);
    struct node *node = parser_accept(parser, "not")
                            ? parser_node(parser, NODE_NOT, parse_not(parser))
                            : parse_comparison(parser);
    parser_leave(parser);
    return node;
}

static struct node *parse_and(struct parser *parser)
{
    struct node *node = parse_not(parser);
    while (parser_accept(parser, "and")) {
        node = parser_node(parser, NODE_AND, node);
        node->right = parse_not(parser);
    }
    return node;
}

static struct node *parse_or(struct parser *parser)
{
    struct node *node = parse_and(parser);
    while (parser_accept(parser, "or")) {
        node = parser_node(parser, NODE_OR, node);
        node->right = parse_and(parser);
    }
    return node;
}

struct node *expression_parse(struct parser *parser)
{
    const struct node *unknown = parser->unknown;
    struct node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        parser_enter(parser);
        node = parser_node(parser, NODE_CONDITIONAL, node);
        node->condition = parse_or(parser);
        node->right =
            parser_accept(parser, "else") ? expression_parse(parser) : constant(parser, UNDEFINED);
        parser->unknown = unknown;
        parser_leave(parser);
    }
    return node;
}

struct node *expression_parse_tuple(struct parser *parser, bool conditional)
{
    struct node *(*parse_item)(struct parser *) = conditional ? expression_parse : parse_or;
    struct node *first = parse_item(parser);
    if (!parser_sees(parser, ","))
        return first;
    struct node *tuple = parser_node(parser, NODE_TUPLE, NULL);
    struct node **tail = parser_link(&tuple->items, first);
    while (parser_accept(parser, ",") && !parser_sees(parser, ")") && !parser_sees(parser, "}}") &&
           !parser_sees(parser, "%}"))
        tail = parser_link(tail, parse_item(parser));
    return tuple;
}

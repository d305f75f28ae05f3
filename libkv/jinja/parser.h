/* The state and helpers of the recursive-descent parser in expression.c and statement.c. */
#pragma once

#include <assert.h>

#include "libkv/jinja/ast.h"
#include "libkv/jinja/lexer.h"

struct parser {
    struct vm *vm;
    const struct token *token; /* the next token */
    struct ast *ast;
    struct dict *names; /* the interned names */
    int depth;
    bool in_loop;
    unsigned uses; /* node.uses of the macro being parsed */
    /*
     * The first unknown filter or test, which fails the parse. As in Jinja, one inside an `if` is
     * exempt, and fails only if a rendering reaches it.
     */
    const struct node *unknown;
};

void parser_init(struct parser *parser, struct vm *vm, const char *source, size_t size);

/*
 * These test the next token against `word`, a name or a symbol. parser_accept also consumes a
 * matching token, and parser_expect fails if the token does not match.
 */
bool parser_sees(const struct parser *parser, const char *word);
bool parser_accept(struct parser *parser, const char *word);
void parser_expect(struct parser *parser, const char *word);
/* Consumes and returns the next token. */
const struct token *parser_take(struct parser *parser);
/* Consumes a name, and returns it interned. */
struct str *parser_name(struct parser *parser);
noreturn void parser_fail(struct parser *parser, const char *wanted);

/*
 * Call before each item of a comma-separated list. Consumes the comma and returns true if an item
 * follows; otherwise consumes `closer` and returns false.
 */
bool parser_more(struct parser *parser, bool first, const char *closer);

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *left);
/* Records a read of a variable, or an assignment to it, in ast.inputs and `uses`. */
void parser_note_use(struct parser *parser, struct str *name, bool read);
/* This pair bounds the depth of recursion. */
void parser_enter(struct parser *parser);
void parser_leave(struct parser *parser);

/* Appends to the list whose last link is `tail`, and returns the new last link. */
static inline struct node **parser_link(struct node **tail, struct node *node)
{
    assert(node);
    *tail = node;
    return &node->next;
}

struct node *expression_parse(struct parser *parser);
/* One expression, or a tuple without brackets. Unless `conditional`, parsing stops at an `if`. */
struct node *expression_parse_tuple(struct parser *parser, bool conditional);
/* A filter's name and arguments, and any more filters after them. */
struct node *expression_parse_filters(struct parser *parser, struct node *subject);

struct ast *statement_parse_template(struct vm *vm, const char *source, size_t size);

/* What the two halves of the parser, expression.c and statement.c, share. */
#pragma once

#include <assert.h>

#include "libkv/jinja/ast.h"
#include "libkv/jinja/lexer.h"

struct parser {
    struct vm *vm;
    const struct token *token; /* the next one */
    struct ast *ast;
    struct dict *names; /* for interning */
    int depth;
    bool in_loop;
    unsigned uses; /* of the macro being parsed */
    /* The first unknown filter or test. As in Jinja, one under an `if` fails only when reached. */
    const struct node *unknown;
};

void parser_init(struct parser *parser, struct vm *vm, const char *source, size_t size);

/* `word` is a name or a symbol. parser_accept and parser_expect move past it. */
bool parser_sees(const struct parser *parser, const char *word);
bool parser_accept(struct parser *parser, const char *word);
void parser_expect(struct parser *parser, const char *word);
/* The next token, which it moves past. */
const struct token *parser_take(struct parser *parser);
/* Takes a name, and interns it. */
struct str *parser_name(struct parser *parser);
noreturn void parser_fail(struct parser *parser, const char *wanted);

/* Between the items of a list: whether there is another before `closer`, which it takes. */
bool parser_more(struct parser *parser, bool first, const char *closer);

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *left);
void parser_note_use(struct parser *parser, struct str *name, bool read);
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
/* One expression, or several with commas. Unless `conditional`, an `if` ends it. */
struct node *expression_parse_tuple(struct parser *parser, bool conditional);
/* A filter's name and arguments, and any more filters after them. */
struct node *expression_parse_filters(struct parser *parser, struct node *subject);

struct ast *statement_parse_template(struct vm *vm, const char *source, size_t size);

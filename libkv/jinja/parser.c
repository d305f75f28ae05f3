#include "libkv/jinja/parser.h"

#include <stdio.h>

#include "libkv/jinja/dict.h"

enum { PARSER_DEPTH_MAX = 256 };

static struct str *intern(struct parser *parser, struct str *name)
{
    struct value key = value_string(name), known = dict_get(parser->vm, parser->names, key);
    if (known.type != VALUE_ABSENT)
        return known.string;
    /* Cache the length before threads share it: a keyword's name can become a value in kwargs. */
    str_length(parser->vm, name);
    dict_set(parser->vm, parser->names, key, key);
    return name;
}

void parser_init(struct parser *parser, struct vm *vm, const char *source, size_t size)
{
    static const char *const implicit[N_IMPLICIT] = {"caller", "varargs", "kwargs", "loop"};
    *parser = (struct parser){
        .vm = vm,
        .token = lexer_split(vm, source, size),
        .ast = VM_NEW(vm, struct ast, .inputs = dict_new(vm)),
        .names = dict_new(vm),
    };
    for (int i = 0; i < N_IMPLICIT; i++)
        parser->ast->implicit[i] = intern(parser, str_literal(vm, implicit[i]));
}

bool parser_sees(const struct parser *parser, const char *word)
{
    const struct token *token = parser->token;
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) &&
           str_is(token->lexeme, word);
}

const struct token *parser_take(struct parser *parser)
{
    parser->vm->line = parser->token->line;
    return parser->token++;
}

bool parser_accept(struct parser *parser, const char *word)
{
    return parser_sees(parser, word) && parser_take(parser);
}

void parser_fail(struct parser *parser, const char *wanted)
{
    const struct token *token = parser_take(parser);
    if (token->kind == TOKEN_END)
        vm_fail(parser->vm, "expected %s, but the template ends", wanted);
    vm_fail(parser->vm, "expected %s, not '%.*s'", wanted, STR_ARG(token->lexeme));
}

void parser_expect(struct parser *parser, const char *word)
{
    if (parser_accept(parser, word))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    parser_fail(parser, quoted);
}

struct str *parser_name(struct parser *parser)
{
    if (parser->token->kind != TOKEN_NAME)
        parser_fail(parser, "a name");
    return intern(parser, parser_take(parser)->lexeme);
}

bool parser_more(struct parser *parser, bool first, const char *closer)
{
    if (first || parser_accept(parser, ","))
        return !parser_accept(parser, closer);
    parser_expect(parser, closer);
    return false;
}

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *left)
{
    return VM_NEW(parser->vm, struct node, .kind = kind, .line = parser->vm->line, .left = left);
}

void parser_note_use(struct parser *parser, struct str *name, bool read)
{
    struct ast *ast = parser->ast;
    if (dict_get(parser->vm, ast->inputs, value_string(name)).type == VALUE_ABSENT)
        dict_set(parser->vm, ast->inputs, value_string(name), value_bool(read));
    for (int i = 0; i < N_IMPLICIT; i++)
        if (read && name == ast->implicit[i])
            parser->uses |= 1U << i;
}

void parser_enter(struct parser *parser)
{
    if (++parser->depth > PARSER_DEPTH_MAX)
        vm_fail(parser->vm, "nested deeper than the limit of %d", PARSER_DEPTH_MAX);
}

void parser_leave(struct parser *parser)
{
    parser->depth--;
}

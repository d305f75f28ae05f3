#include "libkv/chat/preamble.h"

void preamble_free(struct preamble *preamble)
{
    messages_free(&preamble->system);
    messages_free(&preamble->examples);
}

/* The copies are deep because threads share the preamble. */
static void insert_copies(struct messages *messages, size_t index, const struct messages *from)
{
    for (size_t i = 0; i < from->n; i++)
        messages_insert(messages, index + i, message_copy_deep(&from->items[i]));
}

void preamble_insert(const struct preamble *preamble, struct messages *messages)
{
    size_t n_instructions = 0;
    while (n_instructions < messages->n &&
           role_is_instruction(messages->items[n_instructions].role))
        n_instructions++;
    insert_copies(messages, n_instructions, &preamble->examples);
    if (n_instructions == 0)
        insert_copies(messages, 0, &preamble->system);
}

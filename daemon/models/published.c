#include "daemon/models/published.h"

#include "common/base/alloc.h"
#include "kernels/ir/batch.h"

struct prefix {
    struct list link;
    const void *tenant;
    int64_t id;
    struct tokens tokens;
};

static void prefix_free(struct prefix *prefix)
{
    list_remove(&prefix->link);
    tokens_free(&prefix->tokens);
    free(prefix);
}

void published_add(struct list *published, const void *tenant, int64_t id,
                   const struct tokens *tokens)
{
    struct prefix *prefix = xmalloc(sizeof *prefix);
    *prefix = (struct prefix){.tenant = tenant, .id = id};
    for (size_t i = 0; i < tokens->n; i++)
        tokens_add(&prefix->tokens, tokens->ids[i]);
    list_insert_before(published, &prefix->link);
}

void published_remove(struct list *published, const void *tenant, int64_t id)
{
    list_for_each (struct prefix, prefix, published, link)
        if (prefix->tenant == tenant && prefix->id == id)
            prefix_free(prefix);
}

void published_clear(struct list *published)
{
    list_for_each (struct prefix, prefix, published, link)
        prefix_free(prefix);
}

int published_pages(const struct list *published, const struct tokens *prompt)
{
    size_t longest = 0;
    list_for_each (struct prefix, prefix, published, link) {
        size_t n = 0;
        while (n < prompt->n && n < prefix->tokens.n && prompt->ids[n] == prefix->tokens.ids[n])
            n++;
        longest = MAX(longest, n);
    }
    return (int)(longest / PAGE_TOKENS);
}

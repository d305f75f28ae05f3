/* The prompt prefixes of one model that administrators have published. The pages of such a prefix
 * have keys that leave the tenant out, so all tenants share them. */
#pragma once

#include "common/base/buf.h"
#include "common/base/list.h"

/* A prefix is identified by its pin's tenant and id. This copies the tokens. */
void published_add(struct list *published, const void *tenant, int64_t id,
                   const struct tokens *tokens);
void published_remove(struct list *published, const void *tenant, int64_t id);
void published_clear(struct list *published);

/* How many of a prompt's leading pages are published. */
int published_pages(const struct list *published, const struct tokens *prompt);

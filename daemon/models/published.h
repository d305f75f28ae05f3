/* The prefixes of one model that administrators have published to every tenant. */
#pragma once

#include "common/base/buf.h"
#include "common/base/list.h"

/* They are named by the tenant and id of their pins. This copies the tokens. */
void published_add(struct list *published, const void *tenant, int64_t id,
                   const struct tokens *tokens);
void published_remove(struct list *published, const void *tenant, int64_t id);
void published_clear(struct list *published);

/* How many of a prompt's leading pages are published. */
int published_pages(const struct list *published, const struct tokens *prompt);

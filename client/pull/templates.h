/* A model's named chat templates, which transformers saves in a folder of their own. */
#pragma once

#include "client/pull/store.h"

/* Puts all of additional_chat_templates/ into the snapshot. */
int templates_add(struct store *store, struct error *error);

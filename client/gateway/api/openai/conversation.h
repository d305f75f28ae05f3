/* The messages and tools of a chat completion, which the daemon takes much as they are. */
#pragma once

#include "client/gateway/core/fields.h"

void conversation_add(struct fields *fields, kvc_request *request);

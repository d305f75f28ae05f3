/* OpenAI's API. Errors that belong to no API, such as an unknown path, also take its shape. */
#pragma once

#include "client/gateway/core/gateway.h"

route_handler openai_chat, openai_completions, openai_models;
failure_writer openai_write_failure;

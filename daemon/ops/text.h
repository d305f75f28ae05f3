/* The operations that need a model's text and not its weights: tokenize, detokenize and template.
 */
#pragma once

#include "daemon/request/request.h"

extern const struct request_class text_tokenize_class, text_detokenize_class, text_template_class;

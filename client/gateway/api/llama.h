/* llama.cpp's POST /infill, as llama.vim and similar editor plugins use it. */
#pragma once

#include "client/gateway/core/gateway.h"

route_handler llama_infill;
failure_writer llama_write_failure;

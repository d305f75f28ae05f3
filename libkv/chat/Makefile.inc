libkv_libkv_la_SOURCES += \
	libkv/chat/arguments.c libkv/chat/arguments.h \
	libkv/chat/bans.c libkv/chat/bans.h \
	libkv/chat/capabilities.c libkv/chat/capabilities.h \
	libkv/chat/chat_model.c libkv/chat/chat_model.h \
	libkv/chat/constraints.c libkv/chat/constraints.h \
	libkv/chat/conversation.c libkv/chat/conversation.h \
	libkv/chat/fold.c libkv/chat/fold.h \
	libkv/chat/infill.c libkv/chat/infill.h \
	libkv/chat/input.c libkv/chat/input.h \
	libkv/chat/message.c libkv/chat/message.h \
	libkv/chat/preamble.c libkv/chat/preamble.h \
	libkv/chat/reply.c libkv/chat/reply.h \
	libkv/chat/splice.c libkv/chat/splice.h \
	libkv/chat/stops.c libkv/chat/stops.h \
	libkv/chat/template.c libkv/chat/template.h \
	libkv/chat/template_load.c \
	libkv/chat/template_private.h \
	libkv/chat/template_values.c libkv/chat/template_values.h \
	libkv/chat/tool_fallback.c libkv/chat/tool_fallback.h \
	libkv/chat/tool_grammar.c libkv/chat/tool_grammar.h \
	libkv/chat/truncate.c libkv/chat/truncate.h \
	libkv/chat/formats/call.c libkv/chat/formats/call.h \
	libkv/chat/formats/call_grammar.c libkv/chat/formats/call_grammar.h \
	libkv/chat/formats/format.c libkv/chat/formats/format.h \
	libkv/chat/formats/hermes.c \
	libkv/chat/formats/json_calls.c libkv/chat/formats/json_calls.h \
	libkv/chat/formats/llama.c \
	libkv/chat/formats/mistral.c \
	libkv/chat/formats/mistral_args.c \
	libkv/chat/formats/parser.h \
	libkv/chat/formats/reader.c libkv/chat/formats/reader.h \
	libkv/chat/formats/tools.c libkv/chat/formats/tools.h

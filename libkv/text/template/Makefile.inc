noinst_LTLIBRARIES += libkv/text/template/libtemplate.la
libkv_text_template_libtemplate_la_SOURCES = \
	libkv/text/prompt.h \
	libkv/text/template/access.c libkv/text/template/access.h \
	libkv/text/template/array.c libkv/text/template/array.h \
	libkv/text/template/ast.h \
	libkv/text/template/binary.c libkv/text/template/binary.h \
	libkv/text/template/builtin.c libkv/text/template/builtin.h \
	libkv/text/template/chat.c libkv/text/template/chat.h \
	libkv/text/template/chat_load.c \
	libkv/text/template/chat_private.h \
	libkv/text/template/conversation.c libkv/text/template/conversation.h \
	libkv/text/template/dict.c libkv/text/template/dict.h \
	libkv/text/template/eval.c \
	libkv/text/template/exec.c \
	libkv/text/template/expression.c \
	libkv/text/template/filter_list.c \
	libkv/text/template/filter_number.c \
	libkv/text/template/filter_text.c \
	libkv/text/template/format.c libkv/text/template/format.h \
	libkv/text/template/global.c \
	libkv/text/template/interp.h \
	libkv/text/template/lexer.c libkv/text/template/lexer.h \
	libkv/text/template/loop.c \
	libkv/text/template/macro.c \
	libkv/text/template/method_container.c \
	libkv/text/template/method_string.c \
	libkv/text/template/parser.c libkv/text/template/parser.h \
	libkv/text/template/predicate.c \
	libkv/text/template/repr.c libkv/text/template/repr.h \
	libkv/text/template/scope.c \
	libkv/text/template/statement.c \
	libkv/text/template/str.c libkv/text/template/str.h \
	libkv/text/template/template.c libkv/text/template/template.h \
	libkv/text/template/unicode.c libkv/text/template/unicode.h \
	libkv/text/template/value.c libkv/text/template/value.h \
	libkv/text/template/vm.c libkv/text/template/vm.h

# $(BASE_LIBS) must follow.
TEMPLATE_LIBS = libkv/text/template/libtemplate.la $(UTF8PROC_LIBS) $(JSON_LIBS) -lm

check_PROGRAMS += tests/render
tests_render_SOURCES = tests/render.c
tests_render_LDADD = $(TEMPLATE_LIBS) $(BASE_LIBS)

check_PROGRAMS += tests/unit/template.test
tests_unit_template_test_SOURCES = tests/unit/template.c
tests_unit_template_test_LDADD = $(TEMPLATE_LIBS) $(BASE_LIBS) $(CMOCKA_LIBS)
TESTS += tests/unit/template.test

libkv_libkv_la_SOURCES += \
	libkv/jinja/access.c libkv/jinja/access.h \
	libkv/jinja/array.c libkv/jinja/array.h \
	libkv/jinja/ast.h \
	libkv/jinja/binary.c libkv/jinja/binary.h \
	libkv/jinja/builtin.c libkv/jinja/builtin.h \
	libkv/jinja/dict.c libkv/jinja/dict.h \
	libkv/jinja/eval.c \
	libkv/jinja/exec.c \
	libkv/jinja/expression.c \
	libkv/jinja/filter_list.c \
	libkv/jinja/filter_number.c \
	libkv/jinja/filter_text.c \
	libkv/jinja/format.c libkv/jinja/format.h \
	libkv/jinja/global.c \
	libkv/jinja/interp.h \
	libkv/jinja/lexer.c libkv/jinja/lexer.h \
	libkv/jinja/loop.c \
	libkv/jinja/macro.c \
	libkv/jinja/method_container.c \
	libkv/jinja/method_string.c \
	libkv/jinja/parser.c libkv/jinja/parser.h \
	libkv/jinja/predicate.c \
	libkv/jinja/repr.c libkv/jinja/repr.h \
	libkv/jinja/scope.c \
	libkv/jinja/statement.c \
	libkv/jinja/str.c libkv/jinja/str.h \
	libkv/jinja/template.c libkv/jinja/template.h \
	libkv/jinja/unicode.c libkv/jinja/unicode.h \
	libkv/jinja/value.c libkv/jinja/value.h \
	libkv/jinja/vm.c libkv/jinja/vm.h

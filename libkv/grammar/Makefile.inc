libkv_libkv_la_SOURCES += \
	libkv/grammar/compile.c libkv/grammar/compile.h \
	libkv/grammar/grammar.c libkv/grammar/grammar.h \
	libkv/grammar/mask_state.c libkv/grammar/mask_state.h \
	libkv/grammar/matcher.c libkv/grammar/matcher.h \
	libkv/grammar/number.c libkv/grammar/number.h \
	libkv/grammar/pointer.c libkv/grammar/pointer.h \
	libkv/grammar/schema.c libkv/grammar/schema.h \
	libkv/grammar/string_dfa.c libkv/grammar/string_dfa.h \
	libkv/grammar/token_trie.c libkv/grammar/token_trie.h \
	libkv/grammar/validate.c libkv/grammar/validate.h

libkv_libkv_la_SOURCES += \
	libkv/model/defaults.c libkv/model/defaults.h \
	libkv/model/fingerprint.c libkv/model/fingerprint.h \
	libkv/model/model.c libkv/model/model.h \
	libkv/model/modelfile.c libkv/model/modelfile.h \
	libkv/model/weights.c libkv/model/weights.h \
	libkv/model/arch/llama.c libkv/model/arch/llama.h \
	libkv/model/arch/rope.c libkv/model/arch/rope.h \
	libkv/model/load/config.c libkv/model/load/config.h \
	libkv/model/load/gguf_keys.c libkv/model/load/gguf_keys.h \
	libkv/model/load/gguf_shards.c libkv/model/load/gguf_shards.h \
	libkv/model/load/gguf_tensors.c libkv/model/load/gguf_tensors.h \
	libkv/model/load/reader.c libkv/model/load/reader.h \
	libkv/model/load/safetensors.c libkv/model/load/safetensors.h

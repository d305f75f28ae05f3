pkglibexec_PROGRAMS += kvctl-gateway
kvctl_gateway_SOURCES = \
	client/gateway/api/llama.c client/gateway/api/llama.h \
	client/gateway/api/monitor.c client/gateway/api/monitor.h \
	client/gateway/api/openai/chat.c \
	client/gateway/api/openai/common.c client/gateway/api/openai/common.h \
	client/gateway/api/openai/completions.c \
	client/gateway/api/openai/conversation.c client/gateway/api/openai/conversation.h \
	client/gateway/api/openai/models.c \
	client/gateway/api/openai/openai.h \
	client/gateway/api/routes.c client/gateway/api/routes.h \
	client/gateway/core/call.c client/gateway/core/call.h \
	client/gateway/core/fields.c client/gateway/core/fields.h \
	client/gateway/core/gateway.h \
	client/gateway/core/models.c client/gateway/core/models.h \
	client/gateway/core/sampling.c client/gateway/core/sampling.h \
	client/gateway/core/upstream.c client/gateway/core/upstream.h \
	client/gateway/http/failure.h \
	client/gateway/http/key.c client/gateway/http/key.h \
	client/gateway/http/listener.c client/gateway/http/listener.h \
	client/gateway/http/loop.h \
	client/gateway/http/port.c client/gateway/http/port.h \
	client/gateway/http/server.c client/gateway/http/server.h \
	client/gateway/main.c
kvctl_gateway_LDADD = $(KVCTL_LIBS) $(CRYPTO_LIBS) $(EVHTTP_LIBS) $(SYSTEMD_LIBS)

dist_man_MANS += man/kvctl-gateway.1

examplesdir = $(docdir)/examples
dist_examples_DATA = client/gateway/haproxy.cfg

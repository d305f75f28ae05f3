pkglibexec_PROGRAMS += kvctl-gateway
kvctl_gateway_SOURCES = \
	client/gateway/call.c client/gateway/call.h \
	client/gateway/emit.c client/gateway/emit.h \
	client/gateway/failure.h \
	client/gateway/fields.c client/gateway/fields.h \
	client/gateway/gateway.h \
	client/gateway/http.c client/gateway/http.h \
	client/gateway/key.c client/gateway/key.h \
	client/gateway/listener.c client/gateway/listener.h \
	client/gateway/llama.c \
	client/gateway/loop.h \
	client/gateway/main.c \
	client/gateway/models.c client/gateway/models.h \
	client/gateway/monitor.c \
	client/gateway/openai/chat.c \
	client/gateway/openai/common.c client/gateway/openai/common.h \
	client/gateway/openai/completions.c \
	client/gateway/openai/conversation.c client/gateway/openai/conversation.h \
	client/gateway/openai/models.c \
	client/gateway/port.c client/gateway/port.h \
	client/gateway/routes.c \
	client/gateway/sampling.c client/gateway/sampling.h \
	client/gateway/uplink.c client/gateway/uplink.h
kvctl_gateway_LDADD = $(KVCTL_LIBS) $(CRYPTO_LIBS) $(EVHTTP_LIBS) $(SYSTEMD_LIBS)

dist_man_MANS += man/kvctl-gateway.1

examplesdir = $(docdir)/examples
dist_examples_DATA = client/gateway/haproxy.cfg

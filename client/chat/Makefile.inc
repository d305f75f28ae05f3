pkglibexec_PROGRAMS += kvctl-chat
kvctl_chat_SOURCES = \
	client/chat/chat.c client/chat/chat.h \
	client/chat/editor.c client/chat/editor.h \
	client/chat/history.c client/chat/history.h \
	client/chat/lines.c client/chat/lines.h \
	client/chat/main.c \
	client/chat/slash.c client/chat/slash.h
kvctl_chat_LDADD = $(KVCTL_LIBS) $(EDIT_LIBS)

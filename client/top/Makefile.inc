pkglibexec_PROGRAMS += kvctl-top
kvctl_top_SOURCES = \
	client/top/live.c client/top/live.h \
	client/top/main.c \
	client/top/rates.c client/top/rates.h \
	client/top/screen.c client/top/screen.h \
	client/top/view.c client/top/view.h
kvctl_top_LDADD = $(KVCTL_LIBS) $(NCURSES_LIBS)

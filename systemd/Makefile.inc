# Folders that systemd searches when the prefix is /usr, /usr/local or ~/.local.
systemunitdir = $(prefix)/lib/systemd/system
userunitdir = $(datadir)/systemd/user
sysusersdir = $(prefix)/lib/sysusers.d
tmpfilesdir = $(prefix)/lib/tmpfiles.d

systemunit_DATA = systemd/system/kvserved.service systemd/system/kvserved-expire.service
dist_systemunit_DATA = systemd/system/kvserved.socket systemd/system/kvserved@.socket \
	systemd/system/kvserved-nvidia.service
userunit_DATA = systemd/user/kvserved.service systemd/user/kvserved-expire.service \
	systemd/user/kvserved-gateway.service
dist_userunit_DATA = systemd/user/kvserved.socket systemd/user/kvserved-gateway.socket
dist_sysusers_DATA = systemd/sysusers/kvserved.conf
dist_tmpfiles_DATA = systemd/tmpfiles/kvserved.conf

SERVICES = $(systemunit_DATA) $(userunit_DATA)
$(SERVICES): %: %.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	$(SED) -e 's|@bindir[@]|$(bindir)|g' -e 's|@sysconfdir[@]|$(sysconfdir)|g' $< >$@

# The configuration is the administrator's: it is never overwritten, and removed only if unchanged.
INSTALLED_CONF = $(DESTDIR)$(sysconfdir)/kvserved.conf
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)'
	test -e '$(INSTALLED_CONF)' || test -h '$(INSTALLED_CONF)' || \
		$(INSTALL_DATA) $(srcdir)/systemd/kvserved.conf '$(INSTALLED_CONF)'
uninstall-local:
	! cmp -s $(srcdir)/systemd/kvserved.conf '$(INSTALLED_CONF)' || rm '$(INSTALLED_CONF)'

# `make deb` builds Debian packages in deb/ from the tarball's files, with CUDA if this build has it.
if CUDA
DEB_CUDA = --with-cuda=$(dir $(NVCC)).. CUDA_ARCHS="$(CUDA_ARCHS)"
else
DEB_CUDA = --without-cuda
endif
deb: distdir
	rm -rf deb && mkdir deb && mv $(distdir) deb
	cd deb/$(distdir) && MAKEFLAGS= MAKELEVEL= CC='$(CC)' CONFIGURE_FLAGS='$(DEB_CUDA)' \
		DEB_BUILD_OPTIONS="nocheck $$DEB_BUILD_OPTIONS" dpkg-buildpackage -b -uc -Pnocheck
	rm -rf deb/$(distdir)

boot-test: deb
	PYTHON='$(PYTHON)' $(srcdir)/tests/boot/run.sh deb/kvserved_$(VERSION)_*.deb boot

clean-local:
	rm -rf deb
distclean-local:
	rm -rf boot

.PHONY: boot-test deb

CLEANFILES += $(SERVICES)
EXTRA_DIST += $(SERVICES:=.in) systemd/kvserved.conf debian tests/boot

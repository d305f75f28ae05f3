# cmocka programs (unit/*.test) and pytest files (test_*.py), both speaking TAP.
TEST_EXTENSIONS = .test .py
TAP_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
TEST_LOG_DRIVER = $(TAP_DRIVER)
PY_LOG_DRIVER = $(TAP_DRIVER)
PY_LOG_COMPILER = $(PYTHON) -B $(srcdir)/tests/support/tap.py
AM_TESTS_ENVIRONMENT = export CMOCKA_MESSAGE_OUTPUT=TAP BUILD_DIR='$(abs_builddir)' \
	SOURCE_DIR='$(abs_srcdir)' CC='$(CC)' SANITIZER_FLAGS='$(SANITIZER_FLAGS)';

EXTRA_DIST += tests/data tests/oracle tests/support $(filter %.py,$(TESTS))

if !CAN_TEST
check-local:
	@echo 'The tests need cmocka, and Python with pytest, msgpack and numpy.' >&2; exit 1
endif

AC_PREREQ([2.69])
AC_INIT([kvserved], [0.1.0])
AC_CONFIG_SRCDIR([common/base/error.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AC_PROG_AWK
AM_PROG_AR
LT_INIT([disable-static])
AC_CANONICAL_HOST

AC_DEFINE([DEFAULT_MODEL], ["HuggingFaceTB/SmolLM2-360M-Instruct"],
          [The model that is pulled and served when none is named.])

PKG_CHECK_MODULES([CRYPTO], [libcrypto])
PKG_CHECK_MODULES([CURL], [libcurl >= 7.68])
PKG_CHECK_MODULES([EDIT], [libedit])
PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([EVHTTP], [libevent_extra >= 2.1 libevent_core])
PKG_CHECK_MODULES([INIH], [inih])
PKG_CHECK_MODULES([JSON], [json-c >= 0.15])
PKG_CHECK_MODULES([MSGPACK], [msgpack-c], [], [PKG_CHECK_MODULES([MSGPACK], [msgpack])])
PKG_CHECK_MODULES([NCURSES], [ncursesw])
PKG_CHECK_MODULES([PCRE], [libpcre2-8])
PKG_CHECK_MODULES([SQLITE], [sqlite3 >= 3.31])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd])
PKG_CHECK_MODULES([UTF8PROC], [libutf8proc])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_INSTALLDIR

dnl Only `make check` needs cmocka and Python, and it reports their absence itself.
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AC_ARG_VAR([PYTHON], [Python 3 with pytest, msgpack and numpy, for the tests])
AC_CACHE_CHECK([for Python with pytest, msgpack and numpy], [ac_cv_path_PYTHON],
    [AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
        [AS_IF(["$ac_path_PYTHON" -c 'import msgpack, numpy, pytest' 2>/dev/null],
               [ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:])],
        [ac_cv_path_PYTHON=no])])
PYTHON=$ac_cv_path_PYTHON
AM_CONDITIONAL([CAN_TEST], [test "$have_cmocka" = yes && test "$PYTHON" != no])

AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])

AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=DIR], [the CUDA 12 or 13 toolkit @<:@the one that nvcc is from@:>@])],
    [], [with_cuda=check])
AC_ARG_VAR([CUDA_ARCHS], [compute capabilities to compile for, such as "86 90"])
AS_CASE([$with_cuda],
    [no], [NVCC=no],
    [yes|check], [AC_PATH_PROG([NVCC], [nvcc], [no], [$PATH:/usr/local/cuda/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [no], [$with_cuda/bin])])
AS_IF([test "$NVCC" != no && ! "$NVCC" --version | $EGREP 'release 1[[23]]\.' >/dev/null], [NVCC=no])
AS_IF([test "$NVCC" != no], [
    cuda_root=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
    AS_IF([test "$cuda_root" != /usr && test -e "$cuda_root/include/cuda_runtime.h"], [
        CUDA_CFLAGS="-isystem $cuda_root/include"
        cuda_lib=$cuda_root/lib64
        test -d "$cuda_lib" || cuda_lib=$cuda_root/lib
        CUDA_LDFLAGS="-L$cuda_lib -Wl,-rpath,$cuda_lib"])
    saved_CPPFLAGS=$CPPFLAGS CPPFLAGS="$CPPFLAGS $CUDA_CFLAGS"
    AC_CHECK_HEADER([cublas_v2.h], [], [NVCC=no])
    CPPFLAGS=$saved_CPPFLAGS])
AS_IF([test "$NVCC" != no], [
    for arch in ${CUDA_ARCHS:-80 86 89 90 120}; do
        AS_IF([test "$arch" -ge 80 && "$NVCC" --list-gpu-arch | $GREP -x "compute_$arch" >/dev/null],
              [NVCC_ARCHS="$NVCC_ARCHS -gencode arch=compute_$arch,code=sm_$arch"])
    done
    dnl Also embed PTX, which the driver can compile for any later GPU.
    NVCC_ARCHS="$NVCC_ARCHS -gencode arch=compute_80,code=compute_80"],
    [test "$with_cuda" != no && test "$with_cuda" != check],
    [AC_MSG_ERROR([--with-cuda needs nvcc and cuBLAS of CUDA 12 or 13])])
AC_SUBST([CUDA_CFLAGS])
AC_SUBST([CUDA_LDFLAGS])
AC_SUBST([NVCC_ARCHS])
AM_CONDITIONAL([CUDA], [test "$NVCC" != no])

WARN_CFLAGS="-Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 -Wundef -Wvla \
-Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition -Wwrite-strings \
-Wimplicit-fallthrough -Wredundant-decls -Wfloat-conversion"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

AC_ARG_ENABLE([sanitizer],
    [AS_HELP_STRING([--enable-sanitizer=LIST], [build with -fsanitize=LIST])],
    [SANITIZER_FLAGS="-fsanitize=$enableval -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER_FLAGS])
AM_CONDITIONAL([SANITIZED], [test -n "$SANITIZER_FLAGS"])

AC_CONFIG_FILES([Makefile libkvclient.pc:client/lib/libkvclient.pc.in])
AC_OUTPUT

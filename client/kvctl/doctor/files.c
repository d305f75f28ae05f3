/* The doctor's checks of permissions on sockets, state and models, and of the configuration. */
#include <errno.h>
#include <fts.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

#include "client/common/programs.h"
#include "client/common/service.h"
#include "client/kvctl/doctor/doctor.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/wire/address.h"

static void check_own_folder(struct doctor *doctor)
{
    struct error error;
    if (address_of_user(&(struct sockaddr_un){0}, &error) < 0) {
        doctor_report(doctor, doctor->status ? SEVERITY_WARNING : SEVERITY_PROBLEM, "%s",
                      error.message);
        doctor_suggest_fix(doctor,
                           "set XDG_RUNTIME_DIR to a short path that only you can write to");
    }
}

static void check_system_sockets(struct doctor *doctor)
{
    struct sockaddr_un sockets[ADDRESS_SYSTEM_MAX];
    for (int i = 0, n = address_of_system(sockets); i < n; i++) {
        const char *path = sockets[i].sun_path;
        struct stat info;
        if (access(path, W_OK) < 0) {
            doctor_report(doctor, doctor->status ? SEVERITY_WARNING : SEVERITY_PROBLEM,
                          "you may not connect to %s", path);
            doctor_suggest_fix(doctor, "run `sudo systemd-tmpfiles --create kvserved.conf` for its "
                                       "folders, and see SocketMode and SocketUser in its unit");
        } else if (strcmp(path, ADDRESS_SHARED) != 0 && stat(path, &info) == 0 &&
                   info.st_mode & 022) {
            doctor_report(doctor, SEVERITY_WARNING, "others may connect to %s", path);
            doctor_suggest_fix(doctor, "run `chmod 600 %s`, and see SocketMode in its unit", path);
        }
    }
}

static void check_state(struct doctor *doctor)
{
    CLEANUP(freep)
    char *folder = doctor->status ? xstrdup(string_of(kvc_event_value(doctor->status), "state_dir"))
                                  : file_xdg_path("XDG_STATE_HOME", ".local/state", PACKAGE);
    struct stat info;
    if (stat(folder, &info) < 0)
        return;
    if (!doctor->status && (!S_ISDIR(info.st_mode) || access(folder, R_OK | W_OK | X_OK) < 0)) {
        doctor_report(doctor, SEVERITY_PROBLEM, "you cannot keep conversations in %s", folder);
        doctor_suggest_fix(doctor, "make it a folder of yours, or set XDG_STATE_HOME");
    } else if (info.st_mode & 077) {
        doctor_report(doctor, SEVERITY_PROBLEM, "%s holds conversations, but is open to others",
                      folder);
        doctor_suggest_fix(doctor, "run `chmod 700 %s` as its owner", folder);
    }
}

static bool may_read(const struct passwd *user, const struct stat *info)
{
    int shift = user && info->st_uid == user->pw_uid   ? 6
                : user && info->st_gid == user->pw_gid ? 3
                                                       : 0;
    mode_t needed = S_ISDIR(info->st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
    return (info->st_mode >> shift & needed) == needed;
}

static void check_store(struct doctor *doctor)
{
    const struct passwd *user = getpwnam(SERVICE_USER);
    FTS *walk = fts_open((char *[]){(char[]){SERVICE_MODELS}, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        return;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_info != FTS_NS && !may_read(user, entry->fts_statp)) {
            doctor_report(doctor, SEVERITY_PROBLEM, "the service may not read %s", entry->fts_path);
            doctor_suggest_fix(doctor, "run `sudo chgrp -R " SERVICE_USER " " SERVICE_MODELS
                                       " && sudo chmod -R g+rX " SERVICE_MODELS "`");
            break;
        }
    }
    fts_close(walk);
}

void doctor_check_permissions(struct doctor *doctor)
{
    int n_problems = doctor->n_problems;
    if (!connect_named(doctor->cli)) {
        check_own_folder(doctor);
        check_system_sockets(doctor);
    }
    if (doctor->status || !(doctor->uses_service || connect_named(doctor->cli)))
        check_state(doctor);
    if (doctor->uses_service)
        check_store(doctor);
    if (doctor->n_problems == n_problems)
        doctor_report(doctor, SEVERITY_OK, "no problem with sockets, conversations or models");
}

char *doctor_user_config(void)
{
    CLEANUP(freep)
    char *path = file_xdg_path("XDG_CONFIG_HOME", ".config", PACKAGE "/kvserved.conf");
    return file_exists(path) ? TAKE(path) : NULL;
}

void doctor_check_configuration(struct doctor *doctor)
{
    CLEANUP(freep)
    char *path = doctor->uses_service ? xstrdup(SERVICE_CONFIG) : doctor_user_config();
    if (!path || access(path, R_OK) < 0) {
        doctor_report(doctor, SEVERITY_OK, "there is no %s that you can read",
                      path ?: "kvserved.conf");
        return;
    }
    CLEANUP(freep) char *program = programs_find_daemon();
    CLEANUP(buf_free) struct buf output = {0};
    const char *cache = "HF_HUB_CACHE=" SERVICE_MODELS;
    const char *as_service[] = {"env",      cache, program, "--shared", "--check-config",
                                "--config", path,  NULL};
    const char *as_user[] = {program, "--check-config", NULL};
    int status = programs_run(doctor->uses_service ? as_service : as_user, &output);
    if (status == 0) {
        doctor_report(doctor, SEVERITY_OK, "%s is valid", path);
    } else if (status < 0 || status == 127) {
        doctor_report(doctor, SEVERITY_PROBLEM, "cannot run %s", program);
        doctor_suggest_fix(doctor, "install kvserved again");
    } else if (doctor->uses_service && strstr(buf_string(&output), strerror(EACCES))) {
        doctor_report(doctor, SEVERITY_WARNING, "%s", buf_string(&output));
        doctor_suggest_fix(doctor,
                           "only the service needs to read that, so ask `sudo kvctl doctor`");
    } else {
        doctor_report(doctor, SEVERITY_PROBLEM, "%s", buf_string(&output));
        doctor_suggest_fix(doctor, "correct %s, as kvserved.conf(5) describes", path);
    }
}

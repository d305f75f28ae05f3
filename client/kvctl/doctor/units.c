/* The doctor's check of systemd's units, through systemctl. */
#include <pwd.h>
#include <string.h>

#include "client/common/programs.h"
#include "client/kvctl/doctor/doctor.h"
#include "common/base/alloc.h"
#include "common/base/file.h"

struct manager {
    const char *scope, *systemctl, *journalctl; /* a flag, and the commands to advise */
};

static const struct manager of_system = {"--system", "sudo systemctl", "sudo journalctl"},
                            of_user = {"--user", "systemctl --user", "journalctl --user"};

struct unit {
    bool loaded, enabled, active, failed;
};

static struct unit look_up(const struct manager *manager, const char *name)
{
    CLEANUP(buf_free) struct buf shown = {0};
    programs_run((const char *[]){"systemctl", manager->scope, "show",
                                  "--property=LoadState,UnitFileState,ActiveState", name, NULL},
                 &shown);
    const char *text = buf_string(&shown);
    return (struct unit){
        .loaded = strstr(text, "LoadState=loaded"),
        .enabled = strstr(text, "UnitFileState=enabled"),
        .active = strstr(text, "ActiveState=active"),
        .failed = strstr(text, "ActiveState=failed"),
    };
}

static void check_service(struct doctor *doctor, const struct manager *manager)
{
    if (!look_up(manager, "kvserved.service").failed)
        return;
    doctor_report(doctor, SEVERITY_PROBLEM, "kvserved.service has failed");
    doctor_suggest_fix(
        doctor,
        "mend what `%s -u kvserved` shows, then run `%s reset-failed kvserved.service` "
        "and `%s restart kvserved.socket`",
        manager->journalctl, manager->systemctl, manager->systemctl);
}

/* Returns whether the socket is meant to be in use. */
static bool check_socket(struct doctor *doctor, const struct manager *manager, const char *name)
{
    struct unit unit = look_up(manager, name);
    if (!unit.loaded || !(unit.enabled || unit.active || unit.failed))
        return false;
    if (!unit.active) {
        doctor_report(doctor, doctor->status ? SEVERITY_WARNING : SEVERITY_PROBLEM,
                      "%s is not listening", name);
        doctor_suggest_fix(
            doctor,
            "run `%s stop kvserved.service`, as no socket can start while that runs, "
            "then `%s start %s`",
            manager->systemctl, manager->systemctl, name);
    } else if (!unit.enabled) {
        doctor_report(doctor, SEVERITY_WARNING, "%s is listening, but will not after a reboot",
                      name);
        doctor_suggest_fix(doctor, "run `%s enable %s`", manager->systemctl, name);
    } else {
        doctor_report(doctor, SEVERITY_OK, "%s is listening (%s)", name, manager->scope + 2);
    }
    return true;
}

static bool check_system(struct doctor *doctor)
{
    bool in_use = check_socket(doctor, &of_system, "kvserved.socket");
    const struct passwd *user = getpwuid(geteuid());
    CLEANUP(freep) char *by_name = user ? xasprintf("kvserved@%s.socket", user->pw_name) : NULL;
    CLEANUP(freep) char *by_uid = xasprintf("kvserved@%u.socket", (unsigned)geteuid());
    in_use |= by_name && check_socket(doctor, &of_system, by_name);
    in_use |= check_socket(doctor, &of_system, by_uid);
    if (in_use)
        check_service(doctor, &of_system);
    return in_use;
}

void doctor_check_units(struct doctor *doctor)
{
    if (!file_is_folder("/run/systemd/system")) {
        doctor_report(doctor, SEVERITY_OK, "systemd is not running, so there are none");
        return;
    }
    bool has_system = check_system(doctor);
    if (check_socket(doctor, &of_user, "kvserved.socket"))
        check_service(doctor, &of_user);
    else if (!has_system)
        doctor_report(doctor, SEVERITY_OK, "none is enabled");
}

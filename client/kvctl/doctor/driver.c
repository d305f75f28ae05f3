/* The doctor's check of an NVIDIA GPU and its driver. It wakes the GPU only if no daemon runs. */
#include <glob.h>
#include <string.h>

#include "client/common/programs.h"
#include "client/common/service.h"
#include "client/kvctl/doctor/doctor.h"
#include "common/base/alloc.h"
#include "common/base/file.h"

#define DRIVER "/sys/module/nvidia"

static bool begins(const char *folder, const char *name, const char *start)
{
    CLEANUP(freep) char *path = xasprintf("%s/%s", folder, name);
    CLEANUP(buf_free) struct buf text = {0};
    file_read(path, 4096, &text, &(struct error){0});
    return strncmp(buf_string(&text), start, strlen(start)) == 0;
}

/* Looks for NVIDIA's PCI vendor id with the display controller class. */
static bool has_gpu(void)
{
    CLEANUP(globfree) glob_t devices = {0};
    glob("/sys/bus/pci/devices/*", 0, NULL, &devices);
    for (size_t i = 0; i < devices.gl_pathc; i++)
        if (begins(devices.gl_pathv[i], "vendor", "0x10de") &&
            begins(devices.gl_pathv[i], "class", "0x03"))
            return true;
    return false;
}

/*
 * A private daemon can create missing device nodes, but the service cannot. The caller's own access
 * to a node matters only for a private daemon.
 */
static bool check_node(struct doctor *doctor, const char *path)
{
    if (doctor->uses_service && !file_exists(path)) {
        doctor_report(doctor, SEVERITY_PROBLEM, "%s is missing, and the service cannot make it",
                      path);
        doctor_suggest_fix(doctor,
                           "install nvidia-modprobe, and run `sudo systemctl restart kvserved`");
        return false;
    }
    if (!doctor->uses_service && file_exists(path) && access(path, R_OK | W_OK) < 0) {
        doctor_report(doctor, SEVERITY_PROBLEM, "you may not use %s", path);
        doctor_suggest_fix(doctor, "join the group that owns it, and log in again");
        return false;
    }
    return true;
}

/*
 * Asks kvserved itself whether it would refuse to start, so that the two cannot disagree. The
 * service is judged by its settings, though with the caller's access to the card.
 */
static bool check_start(struct doctor *doctor)
{
    CLEANUP(freep) char *program = programs_find_daemon();
    CLEANUP(buf_free) struct buf output = {0};
    const char *config = SERVICE_CONFIG;
    const char *as_service[] = {program, "--check-backend", "--shared", "--config", config, NULL};
    const char *as_user[] = {program, "--check-backend", NULL};
    programs_run(doctor->uses_service ? as_service : as_user, &output);
    const char *complaint = strstr(buf_string(&output), "the card cannot be used");
    if (!complaint)
        return true; /* The check of the configuration reports any other failure. */
    doctor_report(doctor, SEVERITY_PROBLEM, "%s", complaint);
    doctor_suggest_fix(doctor, "mend the driver or choose the CPU; until then no daemon starts");
    return false;
}

void doctor_check_driver(struct doctor *doctor)
{
    if (!doctor->status && !check_start(doctor))
        return;
    const kvc_value *gpu = event_get(doctor->status, "device");
    if (gpu) {
        doctor_report(doctor, SEVERITY_OK, "the daemon computes on %s", string_of(gpu, "name"));
    } else if (!has_gpu()) {
        doctor_report(doctor, SEVERITY_OK, "there is no NVIDIA card, so the CPU computes");
    } else if (!file_exists(DRIVER)) {
        doctor_report(doctor, SEVERITY_WARNING,
                      "there is an NVIDIA card, but its driver is not loaded");
        doctor_suggest_fix(doctor, "install NVIDIA's driver and reboot, or make do with the CPU");
    } else if (!check_node(doctor, "/dev/nvidiactl") || !check_node(doctor, "/dev/nvidia-uvm")) {
        return;
    } else if (doctor->status) {
        doctor_report(doctor, SEVERITY_WARNING, "the daemon does not use the NVIDIA card");
        doctor_suggest_fix(
            doctor, "run `kvserved --backend cuda --check-backend`, which says what CUDA lacks; "
                    "if it passes, see `backend` in kvserved.conf and restart the daemon");
    } else {
        doctor_report(doctor, SEVERITY_OK, "NVIDIA's driver is loaded");
    }
}

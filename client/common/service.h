/* The system service's user and paths. They must match the files in systemd/. */
#pragma once

#define SERVICE_USER "kvserved"
#define SERVICE_CONFIG SYSCONFDIR "/kvserved.conf"
#define SERVICE_MODELS "/var/lib/kvserved-models"

/* What the clients know of the system service. systemd/ says the same. */
#pragma once

#define SERVICE_USER "kvserved"
#define SERVICE_CONFIG SYSCONFDIR "/kvserved.conf"
#define SERVICE_MODELS "/var/lib/kvserved-models"

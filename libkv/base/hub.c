#include "base/hub.h"

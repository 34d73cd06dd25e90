#include "common.h"
int plain() { return VALUE; }

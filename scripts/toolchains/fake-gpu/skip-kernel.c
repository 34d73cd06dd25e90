// Takes the place of run-kernel.c where only loading matters: a dispatched kernel counts as done at once.
// Built so, the emulated GPU needs nothing but glibc, and brings no part of ROCm into the process.
#include <hsa/hsa.h>

void run_kernel(const hsa_kernel_dispatch_packet_t *packet, const char *processor) {}

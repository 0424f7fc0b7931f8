/* Claims one device, so that TensorFlow goes on to open its libraries. NVIDIA's real libcuda has every other function. */
#include <stdio.h>

enum { COMPUTE_MAJOR = 75, COMPUTE_MINOR = 76 };

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in"); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { snprintf(id, size, "0000:00:04.0"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1ul << 34; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == COMPUTE_MAJOR ? 8 : attribute == COMPUTE_MINOR ? 9 : 64;
    return 0;
}

/* NVML, which comes only with a driver. */
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "not supported"; }

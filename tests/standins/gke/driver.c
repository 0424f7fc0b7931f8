/* libcuda and NVML for the GKE probe, typed by NVIDIA's own cuda.h. The real ptxas assembles the kernel, and the CPU
   does its work. STANDIN_FAULT names a way to go wrong. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int has(const char *fault) { return getenv("STANDIN_FAULT") && !strcmp(getenv("STANDIN_FAULT"), fault); }
static char context, module, kernel, *entry;
static CUcontext current;
static size_t allocated;

CUresult cuInit(unsigned flags) { return has("no-device") ? CUDA_ERROR_NO_DEVICE : flags ? CUDA_ERROR_INVALID_VALUE : 0; }
CUresult cuGetErrorName(CUresult code, const char **name) {
    *name = code == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return 0;
}
CUresult cuDeviceGetCount(int *count) { *count = atoi(getenv("STANDIN_GPUS")); return 0; }
CUresult cuDeviceGet(CUdevice *device, int index) { *device = index; return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { snprintf(name, size, "Stand-in"); return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *made, CUdevice device) { *made = (CUcontext)&context; return 0; }
CUresult cuCtxSetCurrent(CUcontext chosen) { current = chosen; return 0; }
CUresult cuCtxSynchronize(void) { return 0; }

CUresult cuModuleLoadData(CUmodule *made, const void *ptx) {
    if (current != (CUcontext)&context) return CUDA_ERROR_INVALID_CONTEXT;
    FILE *file = fopen("kernel.ptx", "w");
    fputs(ptx, file);
    fclose(file);
    entry = strstr(strdup(ptx), ".entry ") + strlen(".entry ");
    *made = (CUmodule)&module;
    return system("for sm in 61 89 120; do $STANDIN_PTXAS -arch sm_$sm kernel.ptx || exit; done") ? CUDA_ERROR_INVALID_PTX : 0;
}
CUresult cuModuleGetFunction(CUfunction *found, CUmodule from, const char *name) {
    *found = (CUfunction)&kernel;
    return from == (CUmodule)&module && !strncmp(entry, name, strlen(name)) ? 0 : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t size) { *memory = (CUdeviceptr)malloc(allocated = size); return 0; }
CUresult cuMemsetD8(CUdeviceptr memory, unsigned char value, size_t size) { memset((void *)memory, value, size); return 0; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { memcpy(to, (void *)from, size); return 0; }

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned by, unsigned bz, unsigned threads, unsigned ty,
                        unsigned tz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    size_t count = (size_t)blocks * by * bz * threads * ty * tz, *results = *(size_t **)parameters[0];
    if (function != (CUfunction)&kernel || stream || extra || count * 8 > allocated) return CUDA_ERROR_INVALID_VALUE;
    for (size_t index = 0; index < count; index++) results[index] = index * index;
    results[7] ^= has("flipped-bit");
    return 0;
}

int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { snprintf(version, size, "580.0.1"); return 0; }

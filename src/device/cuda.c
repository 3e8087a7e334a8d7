/* CUDA as a device driver, with NVRTC as its compiler. Architectures are numbers such as 86. */
#include "base/checked.h"
#include "base/error.h"
#include "device/cuda_api.h"
#include "device/driver.h"

#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AS_ENUM(name, value) name = (value),
#define AS_FIELD(name, version, parameters)                                                        \
    int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
#define AS_NAME(name, version, parameters) #name #version,

enum {
    CUDA_CONSTANTS(AS_ENUM)
};

enum {
    /* The first with acquire and release, and where one lane can spin while its warp waits. */
    OLDEST_ARCHITECTURE = 70,
    MOST_ARCHITECTURES = 256,
    USUAL_LANES = 128,
    /* Every block of a team adds to its barrier's cost, at each step. */
    MOST_BLOCKS_PER_UNIT = 4
};

static struct { CUDA_FUNCTIONS(AS_FIELD) } cuda;
static struct { NVRTC_FUNCTIONS(AS_FIELD) } nvrtc;

static struct {
    rota_error flaw;
    int major, minor;
    int architectures[MOST_ARCHITECTURES]; /* ascending */
    int architecture_count;
} compiler;

typedef struct abilities {
    int major, minor, units, mode;
    int maps, registers, has_watchdog, cooperates;
} abilities;

static struct {
    int driver_major, driver_minor;
    abilities device;
    CUstream stream;
    CUfunction kernel;
    unsigned lanes;
} state;

static const char *advice_on(int outcome) {
    switch (outcome) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return ": not enough memory";
    case CUDA_ERROR_STUB_LIBRARY:
        return ": this libcuda is the toolkit's stub, and no driver";
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
        return ": the device is busy, or exclusive to another process";
    case CUDA_ERROR_NO_DEVICE:
        return ": no device is visible";
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return ": the driver cannot load what this NVRTC makes (ROTA_NVRTC can name another)";
    case CUDA_ERROR_OPERATING_SYSTEM:
        return ": a system call failed, which a sandbox may have denied";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        return ": libcuda and the kernel's module differ in version";
    default:
        return "";
    }
}

/* `otherwise` is the status of every failure but a lack of memory. */
static rota_status check_call(const char *function, int outcome, rota_status otherwise,
                              rota_error *error) {
    if (outcome == 0)
        return ROTA_OK;
    const char *name = NULL;
    if (cuda.cuGetErrorName(outcome, &name) != 0 || !name)
        name = "CUDA error";
    return rota_fail(error, outcome == CUDA_ERROR_OUT_OF_MEMORY ? ROTA_NO_MEMORY : otherwise,
                     "%s failed with %s (%d)%s", function, name, outcome, advice_on(outcome));
}

static rota_status check_nvrtc(const char *function, int outcome, rota_error *error) {
    if (outcome == 0)
        return ROTA_OK;
    return rota_fail(error, outcome == NVRTC_ERROR_OUT_OF_MEMORY ? ROTA_NO_MEMORY : ROTA_SYSTEM,
                     "%s failed with NVRTC error %d", function, outcome);
}

#define CALL(function, ...)                                                                        \
    ROTA_TRY(check_call(#function, cuda.function(__VA_ARGS__), ROTA_SYSTEM, error))
#define CALL_NVRTC(function, ...)                                                                  \
    ROTA_TRY(check_nvrtc(#function, nvrtc.function(__VA_ARGS__), error))

/* A driver loads nothing of a later major version, so the search begins at its own. */
static rota_status open_nvrtc(rota_error *error) {
    static const char *const names[] = {NVRTC_FUNCTIONS(AS_NAME) NULL};
    const char *named = getenv("ROTA_NVRTC");
    if (named && *named)
        return open_driver_library((const char *[]){named, NULL}, names, (void **)&nvrtc, error);
    for (int major = state.driver_major; major >= 11; major--) {
        char path[64];
        snprintf(path, sizeof path, "/usr/local/cuda/lib64/libnvrtc.so.%d%s", major,
                 major == 11 ? ".2" : "");
        const char *const libraries[] = {strrchr(path, '/') + 1, path, NULL};
        if (open_driver_library(libraries, names, (void **)&nvrtc, error) == ROTA_OK)
            return ROTA_OK;
    }
    return rota_fail(error, ROTA_UNSUPPORTED,
                     "there is no libnvrtc.so of CUDA 11.2 to %d (ROTA_NVRTC can name one)",
                     state.driver_major);
}

/* NVRTC asks for this library by its name alone, and does not look beside itself. */
static void open_builtins(void) {
    Dl_info library;
    const char *slash =
        dladdr(*(void **)&nvrtc.nvrtcVersion, &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (!slash)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - library.dli_fname),
             library.dli_fname, compiler.major, compiler.minor);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static rota_status find_compiler(rota_error *error) {
    ROTA_TRY_IN(open_nvrtc(error), error, "NVRTC is missing");
    CALL_NVRTC(nvrtcVersion, &compiler.major, &compiler.minor);
    if (compiler.major > state.driver_major)
        return rota_fail(error, ROTA_UNSUPPORTED, "NVRTC %d is too new for a driver of CUDA %d",
                         compiler.major, state.driver_major);
    CALL_NVRTC(nvrtcGetNumSupportedArchs, &compiler.architecture_count);
    if (compiler.architecture_count < 1 || compiler.architecture_count > MOST_ARCHITECTURES)
        return rota_fail(error, ROTA_UNSUPPORTED, "NVRTC lists %d architectures",
                         compiler.architecture_count);
    CALL_NVRTC(nvrtcGetSupportedArchs, compiler.architectures);
    return ROTA_OK;
}

/* Devices are listed even without NVRTC, so that each can say why it is unusable. */
static rota_status count(unsigned *found, rota_error *error) {
    static const char *const names[] = {CUDA_FUNCTIONS(AS_NAME) NULL};
    ROTA_TRY(
        open_driver_library((const char *[]){"libcuda.so.1", NULL}, names, (void **)&cuda, error));
    ROTA_TRY(check_call("cuInit", cuda.cuInit(0), ROTA_UNSUPPORTED, error));
    int version = 0;
    int devices = 0;
    CALL(cuDriverGetVersion, &version);
    CALL(cuDeviceGetCount, &devices);
    if (devices < 1)
        return rota_fail(error, ROTA_UNSUPPORTED, "the CUDA driver offers no device");
    *found = (unsigned)devices;
    state.driver_major = version / 1000;
    state.driver_minor = version % 1000 / 10;
    rota_error flaw = {0};
    compiler.flaw = find_compiler(&flaw) == ROTA_OK ? (rota_error){0} : flaw;
    return ROTA_OK;
}

static rota_status ask(CUdevice device, abilities *found, rota_error *error) {
    const struct {
        int key;
        int *answer;
    } questions[] = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &found->major},
                     {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &found->minor},
                     {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &found->units},
                     {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, &found->mode},
                     {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, &found->maps},
                     {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, &found->registers},
                     {CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, &found->has_watchdog},
                     {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, &found->cooperates}};
    for (size_t i = 0; i < ROTA_COUNT(questions); i++)
        CALL(cuDeviceGetAttribute, questions[i].answer, questions[i].key, device);
    return ROTA_OK;
}

static int architecture_of(const abilities *device) {
    return 10 * device->major + device->minor;
}

/* The newest that NVRTC knows and the device can run, or 0. */
static int target_for(const abilities *device) {
    int target = 0;
    for (int i = 0; i < compiler.architecture_count; i++)
        if (compiler.architectures[i] <= architecture_of(device))
            target = compiler.architectures[i];
    return target;
}

static void find_flaw(const abilities *device, rota_error *flaw) {
    if (architecture_of(device) < OLDEST_ARCHITECTURE)
        rota_error_set(flaw, ROTA_UNSUPPORTED,
                       "it is sm_%d, and the instructions that order memory need sm_%d",
                       architecture_of(device), OLDEST_ARCHITECTURE);
    else if (device->mode == CU_COMPUTEMODE_PROHIBITED)
        rota_error_set(flaw, ROTA_UNSUPPORTED, "its compute mode is \"prohibited\"");
    else if (!device->maps || !device->registers)
        rota_error_set(flaw, ROTA_UNSUPPORTED, "it cannot %s the host's memory",
                       device->maps ? "register" : "map");
    else if (compiler.flaw.status != ROTA_OK)
        rota_error_set(flaw, ROTA_UNSUPPORTED, "%s", compiler.flaw.message);
    else if (target_for(device) == 0)
        rota_error_set(flaw, ROTA_UNSUPPORTED,
                       "it is sm_%d, and NVRTC %d.%d needs sm_%d (ROTA_NVRTC can name another)",
                       architecture_of(device), compiler.major, compiler.minor,
                       compiler.architectures[0]);
}

static rota_status describe(unsigned index, device_facts *facts, rota_error *error) {
    *facts = (device_facts){.lanes = USUAL_LANES};
    CUdevice device;
    abilities found = {0};
    size_t bytes = 0;
    CALL(cuDeviceGet, &device, (int)index);
    CALL(cuDeviceGetName, facts->name, sizeof facts->name - 1, device);
    CALL(cuDeviceTotalMem, &bytes, device);
    ROTA_TRY(ask(device, &found, error));
    if (cuda.cuDeviceGetPCIBusId(facts->pci, sizeof facts->pci - 1, device) != 0)
        facts->pci[0] = '\0';
    for (char *letter = facts->pci; *letter; letter++) /* as sysfs spells it */
        *letter = (char)tolower((unsigned char)*letter);
    /* The cache of images is keyed by this, so it has all that an image depends on. */
    int used = snprintf(facts->driver, sizeof facts->driver, "CUDA %d.%d, sm_%d",
                        state.driver_major, state.driver_minor, architecture_of(&found));
    if (compiler.major > 0)
        snprintf(facts->driver + used, sizeof facts->driver - (size_t)used, ", NVRTC %d.%d",
                 compiler.major, compiler.minor);
    facts->memory_bytes = bytes;
    facts->units = (uint32_t)found.units;
    /* A display's watchdog would end a persistent kernel after some seconds of steady work. */
    facts->may_live = !found.has_watchdog;
    find_flaw(&found, &facts->unusable);
    return ROTA_OK;
}

static rota_status open_device(unsigned index, rota_error *error) {
    CUdevice device;
    CUcontext context;
    CALL(cuDeviceGet, &device, (int)index);
    ROTA_TRY(ask(device, &state.device, error));
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxSetCurrent, context);
    CALL(cuStreamCreate, &state.stream, CU_STREAM_NON_BLOCKING);
    return ROTA_OK;
}

/* One of the texts or images that NVRTC has made, with a zero after it. */
static rota_status fetch(const char *function, int (*measure)(nvrtcProgram, size_t *),
                         int (*copy)(nvrtcProgram, char *), nvrtcProgram program,
                         rota_bytes *result, rota_error *error) {
    size_t size = 0;
    ROTA_TRY(check_nvrtc(function, measure(program, &size), error));
    char *bytes = calloc(size + 1, 1);
    if (!bytes)
        return rota_fail_memory(error);
    rota_status status = check_nvrtc(function, copy(program, bytes), error);
    if (status == ROTA_OK)
        *result = (rota_bytes){bytes, size};
    else
        free(bytes);
    return status;
}

#define FETCH(function, program, result)                                                           \
    fetch(#function, nvrtc.function##Size, nvrtc.function, program, result, error)

/* Only the log tells of a missing libnvrtc-builtins, so it is shown for every failure. */
static rota_status explain(nvrtcProgram program, int outcome, rota_error *error) {
    rota_bytes log = {0};
    if (FETCH(nvrtcGetProgramLog, program, &log) != ROTA_OK)
        return check_nvrtc("nvrtcCompileProgram", outcome, error);
    rota_status status =
        outcome == NVRTC_ERROR_COMPILATION
            ? fail_to_compile(log.data, error)
            : rota_fail(error, outcome == NVRTC_ERROR_OUT_OF_MEMORY ? ROTA_NO_MEMORY : ROTA_SYSTEM,
                        "nvrtcCompileProgram failed with NVRTC error %d: %.*s", outcome,
                        (int)strcspn(log.data, "\n"), log.data);
    free((void *)log.data);
    return status;
}

/* A device that NVRTC does not know gets PTX, which its driver finishes. */
static rota_status compile(const char *source, bool is_live, rota_bytes *image, rota_error *error) {
    (void)is_live;
    open_builtins();
    int target = target_for(&state.device);
    bool is_known = target == architecture_of(&state.device);
    char architecture[64];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d",
             is_known ? "sm" : "compute", target);
    const char *const options[] = {architecture, "--std=c++17", "--disable-warnings",
                                   "--device-as-default-execution-space"};
    nvrtcProgram program;
    CALL_NVRTC(nvrtcCreateProgram, &program, source, "rota.cu", 0, NULL, NULL);
    int outcome = nvrtc.nvrtcCompileProgram(program, ROTA_COUNT(options), options);
    rota_status status = outcome != 0 ? explain(program, outcome, error)
                         : is_known   ? FETCH(nvrtcGetCUBIN, program, image)
                                      : FETCH(nvrtcGetPTX, program, image);
    nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

/* Without a cooperative launch nothing promises the occupancy, so a unit then gets one block. */
static rota_status load(rota_bytes image, unsigned lanes, unsigned *most_blocks,
                        rota_error *error) {
    CUmodule module;
    int fitting = 0;
    CALL(cuModuleLoadData, &module, image.data);
    CALL(cuModuleGetFunction, &state.kernel, module, "rota_serve");
    CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &fitting, state.kernel, (int)lanes, 0);
    if (fitting < 1)
        return rota_fail(error, ROTA_UNSUPPORTED, "these kernels cannot have %u lanes here", lanes);
    state.lanes = lanes;
    size_t per_unit = state.device.cooperates ? rota_min((size_t)fitting, MOST_BLOCKS_PER_UNIT) : 1;
    *most_blocks = (unsigned)per_unit * (unsigned)state.device.units;
    return ROTA_OK;
}

static rota_status allocate(size_t size, device_memory *memory, rota_error *error) {
    CUdeviceptr address = 0;
    CALL(cuMemAlloc, &address, rota_max(size, 1));
    *memory = address;
    return ROTA_OK;
}

static rota_status share(void *pages, size_t size, device_memory *memory, rota_error *error) {
    CUdeviceptr address = 0;
    CALL(cuMemHostRegister, pages, size, CU_MEMHOSTREGISTER_DEVICEMAP);
    CALL(cuMemHostGetDevicePointer, &address, pages, 0);
    *memory = address;
    return ROTA_OK;
}

/* cuMemcpyHtoD may return before its bytes have arrived, and our stream would not wait for them. */
static rota_status write_to(device_memory to, size_t offset, const void *from, size_t size,
                            bool waits, rota_error *error) {
    if (size == 0)
        return ROTA_OK;
    CALL(cuMemcpyHtoDAsync, to + offset, from, size, state.stream);
    if (waits)
        CALL(cuStreamSynchronize, state.stream);
    return ROTA_OK;
}

static rota_status read_from(device_memory from, size_t offset, void *to, size_t size,
                             rota_error *error) {
    if (size == 0)
        return ROTA_OK;
    CALL(cuMemcpyDtoHAsync, to, from + offset, size, state.stream);
    CALL(cuStreamSynchronize, state.stream);
    return ROTA_OK;
}

/* A cooperative launch fails, where another would hang, if its blocks cannot all run at once. */
static rota_status launch(unsigned blocks, const device_memory arguments[DEVICE_ARGUMENTS],
                          rota_error *error) {
    void *places[DEVICE_ARGUMENTS];
    for (size_t i = 0; i < DEVICE_ARGUMENTS; i++)
        places[i] = (void *)&arguments[i];
    if (state.device.cooperates && blocks > 1)
        CALL(cuLaunchCooperativeKernel, state.kernel, blocks, 1, 1, state.lanes, 1, 1, 0,
             state.stream, places);
    else
        CALL(cuLaunchKernel, state.kernel, blocks, 1, 1, state.lanes, 1, 1, 0, state.stream, places,
             NULL);
    return ROTA_OK;
}

static rota_status check(bool waits, bool *has_ended, rota_error *error) {
    int outcome = waits ? cuda.cuStreamSynchronize(state.stream) : cuda.cuStreamQuery(state.stream);
    *has_ended = outcome == 0;
    if (!waits && outcome == CUDA_ERROR_NOT_READY)
        return ROTA_OK;
    return check_call("the kernel", outcome, ROTA_SYSTEM, error);
}

static const char dialect[] = {
#include "cuda.h.inc"
    0};

const device_driver cuda_driver = {"cuda",    dialect, count,    describe, open_device,
                                   compile,   load,    allocate, share,    write_to,
                                   read_from, launch,  check};

/* OpenCL as a device driver. Devices are numbered across platforms, with GPUs first. */
#include "base/checked.h"
#include "base/error.h"
#include "device/driver.h"
#include "device/opencl_api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AS_ENUM(name, value) CL_##name = (value),
#define AS_FIELD(result, name, parameters)                                                         \
    result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
#define AS_NAME(result, name, parameters) "cl" #name,

enum {
    OPENCL_CONSTANTS(AS_ENUM)
};

enum {
    MOST_PLATFORMS = 16,
    MOST_DEVICES = 64,
    GPU_LANES = 64
};

static struct { OPENCL_FUNCTIONS(AS_FIELD) } cl;

static struct {
    cl_device_id all[MOST_DEVICES];
    unsigned count;
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    cl_kernel kernel;
    size_t lanes;
    cl_event launch;
} state;

static rota_status check_call(const char *function, int32_t outcome, rota_error *error) {
    if (outcome == 0)
        return ROTA_OK;
    if (outcome == CL_MEM_OBJECT_ALLOCATION_FAILURE || outcome == CL_OUT_OF_HOST_MEMORY ||
        outcome == CL_INVALID_BUFFER_SIZE)
        return rota_fail(error, ROTA_NO_MEMORY, "cl%s: not enough memory (error %d)", function,
                         outcome);
    return rota_fail(error, ROTA_SYSTEM, "cl%s failed with error %d", function, outcome);
}

#define CALL(function, ...) ROTA_TRY(check_call(#function, cl.function(__VA_ARGS__), error))
#define MAKE(result, function, ...)                                                                \
    do {                                                                                           \
        int32_t outcome = 0;                                                                       \
        (result) = cl.function(__VA_ARGS__, &outcome);                                             \
        ROTA_TRY(check_call(#function, outcome, error));                                           \
    } while (0)

static rota_status count(unsigned *found, rota_error *error) {
    static const char *const names[] = {OPENCL_FUNCTIONS(AS_NAME) NULL};
    ROTA_TRY(
        open_driver_library((const char *[]){"libOpenCL.so.1", NULL}, names, (void **)&cl, error));
    cl_platform_id platforms[MOST_PLATFORMS];
    uint32_t platform_count = 0;
    int32_t outcome = cl.GetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count);
    if (outcome != CL_PLATFORM_NOT_FOUND_KHR)
        ROTA_TRY(check_call("GetPlatformIDs", outcome, error));
    static const uint64_t kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                     CL_DEVICE_TYPE_CPU};
    state.count = 0;
    for (size_t kind = 0; kind < ROTA_COUNT(kinds); kind++)
        for (size_t i = 0; i < rota_min(platform_count, MOST_PLATFORMS); i++) {
            uint32_t added = 0;
            if (cl.GetDeviceIDs(platforms[i], kinds[kind], MOST_DEVICES - state.count,
                                state.all + state.count, &added) == 0)
                state.count = (unsigned)rota_min(state.count + added, MOST_DEVICES);
        }
    if ((*found = state.count) == 0)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "no OpenCL driver offers a device: install one, such as pocl-opencl-icd");
    return ROTA_OK;
}

/* 0 if the device does not say. */
static uint64_t number_of(cl_device_id device, uint32_t key) {
    uint64_t number = 0;
    return cl.GetDeviceInfo(device, key, sizeof number, &number, NULL) == 0 ? number : 0;
}

static void find_flaw(cl_device_id device, rota_error *flaw) {
    static char extensions[1 << 16];
    extensions[0] = '\0';
    cl.GetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof extensions - 1, extensions, NULL);
    if (!number_of(device, CL_DEVICE_COMPILER_AVAILABLE))
        rota_error_set(flaw, ROTA_UNSUPPORTED, "its driver has no compiler");
    else if (number_of(device, CL_DEVICE_ADDRESS_BITS) != 64)
        rota_error_set(flaw, ROTA_UNSUPPORTED, "its addresses do not have 64 bits");
    else if (!strstr(extensions, "cl_khr_int64_base_atomics"))
        rota_error_set(flaw, ROTA_UNSUPPORTED, "it lacks cl_khr_int64_base_atomics");
}

static rota_status describe(unsigned index, device_facts *facts, rota_error *error) {
    cl_device_id device = state.all[index];
    *facts = (device_facts){0};
    char name[1024] = "";
    char version[1024] = "";
    cl_platform_id platform;
    CALL(GetDeviceInfo, device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    snprintf(facts->name, sizeof facts->name, "%.127s", name);
    CALL(GetDeviceInfo, device, CL_DRIVER_VERSION, sizeof version - 1, version, NULL);
    CALL(GetDeviceInfo, device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    CALL(GetPlatformInfo, platform, CL_PLATFORM_NAME, sizeof name - 1, name, NULL);
    snprintf(facts->driver, sizeof facts->driver, "%.63s %.63s", name, version);
    uint32_t place[4];
    if (cl.GetDeviceInfo(device, CL_DEVICE_PCI_BUS_INFO_KHR, sizeof place, place, NULL) == 0)
        snprintf(facts->pci, sizeof facts->pci, "%04x:%02x:%02x.%x", place[0], place[1] & 0xFF,
                 place[2] & 0xFF, place[3] & 0xF);
    facts->memory_bytes = number_of(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    facts->units = (uint32_t)number_of(device, CL_DEVICE_MAX_COMPUTE_UNITS);
    facts->is_cpu = number_of(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    facts->lanes =
        facts->is_cpu
            ? 1
            : (uint32_t)rota_min(number_of(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), GPU_LANES);
    uint64_t needed = CL_DEVICE_ATOMIC_ORDER_ACQ_REL | CL_DEVICE_ATOMIC_ORDER_SEQ_CST |
                      CL_DEVICE_ATOMIC_SCOPE_DEVICE;
    facts->may_live = (number_of(device, CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES) & needed) == needed;
    find_flaw(device, &facts->unusable);
    return ROTA_OK;
}

static rota_status open_device(unsigned index, rota_error *error) {
    state.device = state.all[index];
    MAKE(state.context, CreateContext, NULL, 1, &state.device, NULL, NULL);
    MAKE(state.queue, CreateCommandQueue, state.context, state.device, 0);
    return ROTA_OK;
}

static rota_status explain_build(cl_program program, rota_error *error) {
    size_t size = 0;
    CALL(GetProgramBuildInfo, program, state.device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (!log)
        return rota_fail_memory(error);
    cl.GetProgramBuildInfo(program, state.device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    rota_status status = fail_to_compile(log, error);
    free(log);
    return status;
}

static rota_status compile(const char *source, bool is_live, rota_bytes *image, rota_error *error) {
    cl_program program;
    MAKE(program, CreateProgramWithSource, state.context, 1, &source, NULL);
    int32_t built = cl.BuildProgram(program, 1, &state.device,
                                    is_live ? "-w -cl-std=CL3.0" : "-w -cl-std=CL1.2", NULL, NULL);
    if (built == CL_BUILD_PROGRAM_FAILURE)
        return explain_build(program, error);
    ROTA_TRY(check_call("BuildProgram", built, error));
    CALL(GetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof image->size, &image->size, NULL);
    if (!(image->data = malloc(image->size + 1)))
        return rota_fail_memory(error);
    CALL(GetProgramInfo, program, CL_PROGRAM_BINARIES, sizeof image->data, &image->data, NULL);
    CALL(ReleaseProgram, program);
    return ROTA_OK;
}

/* OpenCL promises nothing of how many workgroups run at once. One for each unit is the least. */
static rota_status load(rota_bytes image, unsigned lanes, unsigned *most_blocks,
                        rota_error *error) {
    cl_program program;
    const unsigned char *bytes = (const unsigned char *)image.data;
    MAKE(program, CreateProgramWithBinary, state.context, 1, &state.device, &image.size, &bytes,
         NULL);
    CALL(BuildProgram, program, 1, &state.device, "", NULL, NULL);
    MAKE(state.kernel, CreateKernel, program, "rota_serve");
    size_t most_lanes = 0;
    CALL(GetKernelWorkGroupInfo, state.kernel, state.device, CL_KERNEL_WORK_GROUP_SIZE,
         sizeof most_lanes, &most_lanes, NULL);
    if (most_lanes < lanes)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "these kernels can have only %zu lanes here, not %u", most_lanes, lanes);
    state.lanes = lanes;
    *most_blocks = (unsigned)number_of(state.device, CL_DEVICE_MAX_COMPUTE_UNITS);
    return ROTA_OK;
}

static rota_status share(void *pages, size_t size, device_memory *memory, rota_error *error) {
    cl_mem buffer;
    MAKE(buffer, CreateBuffer, state.context, CL_MEM_READ_WRITE | (pages ? CL_MEM_USE_HOST_PTR : 0),
         size, pages);
    *memory = (uintptr_t)buffer;
    return ROTA_OK;
}

static rota_status allocate(size_t size, device_memory *memory, rota_error *error) {
    return share(NULL, size, memory, error);
}

static rota_status write_to(device_memory to, size_t offset, const void *from, size_t size,
                            bool waits, rota_error *error) {
    if (size > 0)
        CALL(EnqueueWriteBuffer, state.queue, (cl_mem)to, waits, offset, size, from, 0, NULL, NULL);
    return ROTA_OK;
}

static rota_status read_from(device_memory from, size_t offset, void *to, size_t size,
                             rota_error *error) {
    if (size > 0)
        CALL(EnqueueReadBuffer, state.queue, (cl_mem)from, true, offset, size, to, 0, NULL, NULL);
    return ROTA_OK;
}

static rota_status launch(unsigned blocks, const device_memory arguments[DEVICE_ARGUMENTS],
                          rota_error *error) {
    for (uint32_t i = 0; i < DEVICE_ARGUMENTS; i++)
        CALL(SetKernelArg, state.kernel, i, sizeof(cl_mem), &(cl_mem){(cl_mem)arguments[i]});
    if (state.launch)
        CALL(ReleaseEvent, state.launch);
    size_t all_lanes = blocks * state.lanes;
    CALL(EnqueueNDRangeKernel, state.queue, state.kernel, 1, NULL, &all_lanes, &state.lanes, 0,
         NULL, &state.launch);
    CALL(Flush, state.queue);
    return ROTA_OK;
}

static rota_status check(bool waits, bool *has_ended, rota_error *error) {
    if (waits)
        CALL(Finish, state.queue);
    int32_t progress = 0;
    CALL(GetEventInfo, state.launch, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress,
         NULL);
    *has_ended = progress == 0;
    if (progress < 0)
        return rota_fail(error, ROTA_SYSTEM, "the kernel failed with OpenCL error %d", progress);
    return ROTA_OK;
}

static const char dialect[] = {
#include "opencl.h.inc"
    0};

const device_driver opencl_driver = {"opencl",  dialect, count,    describe, open_device,
                                     compile,   load,    allocate, share,    write_to,
                                     read_from, launch,  check};

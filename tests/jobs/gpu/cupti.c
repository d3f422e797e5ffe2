// Preloaded, this stands in for CUPTI and for the CUDA runtime calls that Kineto makes, so that
// torch's real profiler records kernels on a machine without a GPU. `fake_gpu.py` drives it.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <cupti_activity.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { STREAM = 7, MOST_KINDS = 128, MOST_NESTING = 256 };

// Later versions of a kernel's record only add fields at its end, for which `room` is zeroed.
typedef union {
    CUpti_ActivityKernel9 kernel;
    CUpti_ActivityAPI call;
    CUpti_ActivityExternalCorrelation link;
    uint8_t room[512];
} Record;

// All that `cuptiFinalize` forgets.
typedef struct {
    bool is_attached;
    bool records[MOST_KINDS];
    bool reports_runtime_calls;
    CUpti_CallbackFunc subscriber;
    void *subscriber_data;
    CUpti_BuffersCallbackRequestFunc request_buffer;
    CUpti_BuffersCallbackCompleteFunc complete_buffer;
    CUpti_TimestampCallbackFunc clock;
    uint8_t *buffer;
    size_t capacity, used;
} State;

static State cupti;
// Recursive, since Kineto's callbacks call back in.
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static atomic_int finalizations, synchronizations;
static atomic_bool is_capturing;
static const char *_Atomic capture_voided_by;

// The ids of the operators and annotations that this thread is in.
static _Thread_local struct {
    uint64_t ids[MOST_NESTING];
    int depth;
} open_ranges[CUPTI_EXTERNAL_CORRELATION_KIND_SIZE];

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }
#define LOCK_UNTIL_RETURN() \
    pthread_mutex_lock(&lock); \
    __attribute__((cleanup(unlock))) pthread_mutex_t *held = &lock

static uint64_t now(void) {
    if (cupti.clock) return cupti.clock();
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void flush(void) {
    uint8_t *full = cupti.buffer;
    cupti.buffer = NULL;
    if (full) cupti.complete_buffer(NULL, 0, full, cupti.capacity, cupti.used);
}

// A zeroed record in Kineto's buffer, or NULL if its kind is off or Kineto gives no more room.
static Record *new_record(CUpti_ActivityKind kind) {
    if (!cupti.records[kind] || !cupti.request_buffer) return NULL;
    if (cupti.used + sizeof(Record) > cupti.capacity) flush();
    if (!cupti.buffer) {
        size_t most_records;
        cupti.used = 0;
        cupti.request_buffer(&cupti.buffer, &cupti.capacity, &most_records);
        if (!cupti.buffer) return NULL;
    }
    Record *record = memset(cupti.buffer + cupti.used, 0, sizeof(Record));
    cupti.used += sizeof(Record);
    record->call.kind = kind;
    return record;
}

// Records a runtime call and the ranges that it is in. Returns the id that ties them together.
static uint32_t record_call(CUpti_CallbackId call) {
    static uint32_t last_id;
    uint32_t id = ++last_id;
    Record *record;
    for (int kind = 0; kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; kind++) {
        int depth = open_ranges[kind].depth;
        if (depth > 0 && (record = new_record(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION))) {
            record->link.externalKind = kind;
            record->link.externalId = open_ranges[kind].ids[depth - 1];
            record->link.correlationId = id;
        }
    }
    if ((record = new_record(CUPTI_ACTIVITY_KIND_RUNTIME))) {
        record->call.cbid = call;
        record->call.start = now();
        record->call.end = now();
        record->call.processId = getpid();
        record->call.threadId = (uint32_t)pthread_self();
        record->call.correlationId = id;
    }
    return id;
}

// Tells the subscriber that a runtime call is returning. Kineto's teardown waits for that.
static void end_call(CUpti_CallbackId call) {
    CUpti_CallbackData data = {.callbackSite = CUPTI_API_EXIT};
    if (cupti.subscriber && cupti.reports_runtime_calls)
        cupti.subscriber(cupti.subscriber_data, CUPTI_CB_DOMAIN_RUNTIME_API, call, &data);
}

static void void_capture(const char *cause) {
    if (is_capturing && !capture_voided_by) capture_voided_by = cause;
}

// For the job.

// `name` must outlive the trace. While a graph is captured the call is made, but nothing runs.
bool fake_launch(const char *name) {
    LOCK_UNTIL_RETURN();
    uint32_t id = record_call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    Record *record = is_capturing ? NULL : new_record(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (record) {
        CUpti_ActivityKernel9 *kernel = &record->kernel;
        kernel->name = name;
        kernel->correlationId = id;
        kernel->contextId = 1;
        kernel->streamId = STREAM;
        kernel->gridX = kernel->gridY = kernel->gridZ = 1;
        kernel->blockX = kernel->blockY = kernel->blockZ = 1;
        kernel->start = now();
        kernel->end = now() + 1;
    }
    end_call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    return record != NULL;
}

void fake_begin_capture(void) {
    capture_voided_by = NULL;
    is_capturing = true;
}

// What voided the capture, or NULL.
const char *fake_end_capture(void) {
    is_capturing = false;
    return capture_voided_by;
}

bool fake_is_attached(void) {
    LOCK_UNTIL_RETURN();
    return cupti.is_attached;
}

int fake_finalizations(void) { return finalizations; }
int fake_synchronizations(void) { return synchronizations; }

// The CUDA runtime.

cudaError_t cudaDeviceSynchronize(void) {
    LOCK_UNTIL_RETURN();
    synchronizations++;
    void_capture("cudaDeviceSynchronize");
    record_call(CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020);
    end_call(CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

// Kineto works out each kernel's occupancy from these.
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){
        .name = "Stand-in GPU",
        .major = 8,
        .totalGlobalMem = 1 << 30,
        .multiProcessorCount = 1,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .regsPerBlock = 1 << 16,
        .regsPerMultiprocessor = 1 << 16,
        .sharedMemPerBlock = 48 << 10,
        .sharedMemPerBlockOptin = 163 << 10,
        .sharedMemPerMultiprocessor = 164 << 10,
    };
    return cudaSuccess;
}

// CUPTI. The real library crashes without a driver, so all that Kineto calls must be here.

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    *text = "an error of the stand-in for CUPTI";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain of, uint32_t call, const char **name) {
    bool launches = call == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000;
    *name = launches ? "cudaLaunchKernel_v7000" : "cudaDeviceSynchronize_v3020";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    *version = CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    LOCK_UNTIL_RETURN();
    if (cupti.subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    cupti.is_attached = true;
    cupti.subscriber = callback;
    cupti.subscriber_data = data;
    *handle = (CUpti_SubscriberHandle)&cupti;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    LOCK_UNTIL_RETURN();
    cupti.subscriber = NULL;
    cupti.reports_runtime_calls = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain of) {
    LOCK_UNTIL_RETURN();
    if (of == CUPTI_CB_DOMAIN_RUNTIME_API) cupti.reports_runtime_calls = on;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void) {
    LOCK_UNTIL_RETURN();
    void_capture("cuptiFinalize");
    flush();
    cupti = (State){0};
    finalizations++;
    return CUPTI_SUCCESS;
}

static CUptiResult switch_kind(CUpti_ActivityKind kind, bool on) {
    LOCK_UNTIL_RETURN();
    if ((unsigned)kind >= MOST_KINDS) return CUPTI_ERROR_INVALID_KIND;
    cupti.is_attached |= on;
    cupti.records[kind] = on;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return switch_kind(kind, true); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return switch_kind(kind, false); }

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    LOCK_UNTIL_RETURN();
    cupti.request_buffer = request;
    cupti.complete_buffer = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    LOCK_UNTIL_RETURN();
    cupti.clock = clock;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    LOCK_UNTIL_RETURN();
    flush();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    *count = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
    if (open_ranges[kind].depth == MOST_NESTING) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    open_ranges[kind].ids[open_ranges[kind].depth++] = id;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t *id) {
    if (open_ranges[kind].depth == 0) return CUPTI_ERROR_QUEUE_EMPTY;
    uint64_t last = open_ranges[kind].ids[--open_ranges[kind].depth];
    if (id) *id = last;
    return CUPTI_SUCCESS;
}

// Settings that change nothing here.

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain of,
                                CUpti_CallbackId call) {
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute name, size_t *size, void *value) {
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId call, uint8_t on) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId call, uint8_t on) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t on) { return CUPTI_SUCCESS; }

/* Stands in for NVML, with one GPU whose figures the job sets. See fake_device.py. */

#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6 };
enum { CLOCK_SM = 1 };

volatile int fake_mhz = 1980, fake_reasons, fake_is_stuck, fake_calls, fake_busy_percent = 100;
static int is_initialized, gpu;

int nvmlInit_v2(void) {
    is_initialized = 1;
    return SUCCESS;
}

const char *nvmlErrorString(int status) { return status == NOT_FOUND ? "Not Found" : "Error"; }

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
    *device = &gpu;
    return !is_initialized ? UNINITIALIZED : strcmp(uuid, "GPU-1") ? NOT_FOUND : SUCCESS;
}

int nvmlDeviceGetClockInfo(void *device, int clock, unsigned *mhz) {
    fake_calls++;
    while (fake_is_stuck) pause();
    *mhz = fake_mhz;
    return device == &gpu && clock == CLOCK_SM ? SUCCESS : INVALID_ARGUMENT;
}

/* Only the older of its two names. */
int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *reasons) {
    *reasons = fake_reasons;
    return device == &gpu ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned rates[2]) {
    rates[0] = fake_busy_percent, rates[1] = 0;
    return device == &gpu ? SUCCESS : INVALID_ARGUMENT;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The two ways in which a host waits for its GPU. */
void fake_spin(int ms) {
    for (double end = now() + ms / 1e3; now() < end;) {}
}

void fake_block(int ms) { poll(NULL, 0, ms); }

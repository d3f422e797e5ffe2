// Preloaded, this has each write to a capture's files take a second for every megabyte.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

ssize_t write(int descriptor, const void *bytes, size_t count) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/captures/")
        && access("fast", F_OK) != 0) {
        struct timespec time = {count / 1000000, count % 1000000 * 1000};
        nanosleep(&time, NULL);
    }
    return syscall(SYS_write, descriptor, bytes, count);
}

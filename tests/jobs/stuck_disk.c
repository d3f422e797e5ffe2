// Preloaded, this holds each write to a file under $DIR for as long as ./stuck exists.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int descriptor, const void *bytes, size_t count) {
    char link[32], path[4096] = "";
    const char *dir = getenv("DIR");
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strncmp(path, dir, strlen(dir)) == 0) {
        while (access("stuck", F_OK) == 0) {
            if (strstr(path, "/captures/")) mkdir("a result is stuck", 0700);
            usleep(10000);
        }
    }
    return syscall(SYS_write, descriptor, bytes, count);
}

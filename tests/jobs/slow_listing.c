// Preloaded, this holds each listing of an old capture for as long as ./slow exists.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

DIR *opendir(const char *path) {
    while (strstr(path, "/captures/2020") && access("slow", F_OK) == 0) usleep(10000);
    DIR *(*real)(const char *) = dlsym(RTLD_NEXT, "opendir");
    return real(path);
}

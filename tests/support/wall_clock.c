/* Preloaded, it moves a process's wall clock by the seconds in the file that WALL_CLOCK_OFFSET names.
   libfaketime 0.9.10 would too, but it breaks Python's time.sleep unless it also moves the monotonic clock. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int (*true_time)(clockid_t, struct timespec *);
static volatile int64_t *offset;

__attribute__((constructor)) static void begin(void) {
    int file = open(getenv("WALL_CLOCK_OFFSET"), O_RDONLY);
    offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    true_time = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!true_time) begin();
    int outcome = true_time(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += *offset;
    return outcome;
}

// For LD_PRELOAD: reading FILE waits while FILE.stall exists.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int descriptor, void* target, size_t size, off_t offset) {
  char link[64], path[4200] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, 4096) > 0) {
    strcat(path, ".stall");
    while (access(path, F_OK) == 0) usleep(10000);
  }
  return syscall(SYS_pread64, descriptor, target, size, offset);
}

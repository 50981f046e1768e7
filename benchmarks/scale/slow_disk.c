// For LD_PRELOAD: adds 5 ms to each read of a file whose path starts with $SLOW_FOLDER.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void delay(int descriptor) {
  const char* folder = getenv("SLOW_FOLDER");
  char link[64], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, folder) == path) usleep(5000);
}

ssize_t read(int descriptor, void* target, size_t size) {
  delay(descriptor);
  return syscall(SYS_read, descriptor, target, size);
}

ssize_t pread(int descriptor, void* target, size_t size, off_t offset) {
  delay(descriptor);
  return syscall(SYS_pread64, descriptor, target, size, offset);
}

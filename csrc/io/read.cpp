// Reads a batch of files into one buffer and finds out what each is.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "jpeg/header.h"
#include "parallel.h"
#include "portable.h"
#include "torchdali.h"

namespace {

class Arena {
 public:
  Arena(uint8_t* start, int64_t capacity) : start_(start), capacity_(capacity) {}

  uint8_t* take(int64_t size) {
    const int64_t padded = td::rounded_up(size, 64);
    int64_t offset = used_.load();
    do {
      if (offset + padded > capacity_) return nullptr;
    } while (!used_.compare_exchange_weak(offset, offset + padded));
    return start_ + offset;
  }

 private:
  uint8_t* start_;
  int64_t capacity_;
  std::atomic<int64_t> used_{0};
};

bool read_fully(int descriptor, uint8_t* target, int64_t size) {
  while (size > 0) {
    const ssize_t got = read(descriptor, target, size);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    target += got;
    size -= got;
  }
  return true;
}

template <class Fill>
void load(TdFile& file, int64_t size, Arena& arena, Fill fill) {
  if (size <= 0 || size > TD_MAX_FILE_BYTES) return;
  uint8_t* data = arena.take(size);
  if (!data) {
    file.layout = TD_NO_ROOM;
  } else if (fill(data)) {
    file.data = reinterpret_cast<int64_t>(data);
    td::inspect(data, size, file);
  }
}

void load(TdFile& file, Arena& arena) {
  file.layout = TD_OTHER;
  file.data = file.size = file.width = file.height = file.has_app1 = file.room = 0;
  const char* source = reinterpret_cast<const char*>(file.source);
  if (file.source_size >= 0) {
    load(file, file.source_size, arena, [&](uint8_t* data) {
      std::memcpy(data, source, file.source_size);
      return true;
    });
    return;
  }
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const int descriptor = open(source, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return;
  struct stat status;
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
    load(file, status.st_size, arena,
         [&](uint8_t* data) { return read_fully(descriptor, data, status.st_size); });
  }
  close(descriptor);
}

}  // namespace

void td_read(TdFile* files, int64_t count, uint8_t* buffer, int64_t capacity, int64_t threads) {
  Arena arena(buffer, capacity);
  td::parallel_for(count, threads, [&](int64_t index, int64_t) { load(files[index], arena); });
}

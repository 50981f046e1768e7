// Reads a batch of files into one buffer and finds out what each is.
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>

#include "jpeg/header.h"
#include "portable.h"
#include "torchdali.h"

namespace {

using Clock = std::chrono::steady_clock;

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

bool read_fully(int descriptor, uint8_t* target, int64_t size, int64_t offset) {
  while (size > 0) {
    const ssize_t got = pread(descriptor, target, size, offset);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    target += got;
    offset += got;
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
    file.bytes_read = size;
    td::inspect(data, size, file);
  }
}

void load(TdFile& file, Arena& arena) {
  file.layout = TD_OTHER;
  file.data = file.bytes_read = file.size = 0;
  file.width = file.height = file.has_app1 = file.room = 0;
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
  const auto read_bytes = [&](int64_t size, int64_t offset) {
    load(file, size, arena,
         [&](uint8_t* data) { return read_fully(descriptor, data, size, offset); });
  };
  struct stat status;
  if (file.source_size == TD_MEMBER) {
    read_bytes(file.member_size, file.member_offset);
  } else if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
    read_bytes(status.st_size, 0);
  }
  close(descriptor);
}

// Shared with the threads, since one that is stuck in a read outlives the call.
class Batch {
 public:
  Batch(TdFile* files, int64_t count, uint8_t* buffer, int64_t capacity)
      : files_(files), count_(count), arena_(buffer, capacity) {}

  void work() {
    for (int64_t index; (index = next_++) < count_;) {
      TdFile& file = files_[index];
      const auto start = Clock::now();
      __atomic_store_n(&file.nanoseconds, int64_t{TD_READING}, __ATOMIC_RELAXED);
      load(file, arena_);
      const int64_t taken = std::chrono::nanoseconds(Clock::now() - start).count();
      __atomic_store_n(&file.nanoseconds, taken, __ATOMIC_RELEASE);
      if (++done_ == count_) {
        std::lock_guard<std::mutex> lock(mutex_);
        all_done_.notify_one();
      }
    }
  }

  // False if `patience` passes without a file being finished. No further file is then begun.
  bool wait(std::chrono::milliseconds patience) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto step = patience / 8;
    for (int64_t seen = 0, idle = 0; idle < 8; ++idle) {
      if (all_done_.wait_for(lock, step, [&] { return done_ == count_; })) return true;
      if (done_ != seen) seen = done_, idle = -1;
    }
    next_ = count_;
    return false;
  }

 private:
  TdFile* files_;
  int64_t count_;
  Arena arena_;
  std::atomic<int64_t> next_{0}, done_{0};
  std::mutex mutex_;
  std::condition_variable all_done_;
};

// glibc keeps 40 MB of stacks for reuse, and maps and unmaps any others at each call.
constexpr size_t kStackBytes = 1 << 20;

bool start_thread(const std::shared_ptr<Batch>& batch, size_t stack_bytes) {
  using Held = std::shared_ptr<Batch>;
  const auto work = [](void* held) -> void* {
    (*std::unique_ptr<Held>(static_cast<Held*>(held)))->work();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  if (stack_bytes) pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread;
  Held* held = new Held(batch);
  const bool started = pthread_create(&thread, &attributes, work, held) == 0;
  if (!started) delete held;
  pthread_attr_destroy(&attributes);
  return started;
}

}  // namespace

// The threads live for one call. Starting them is small against a batch, and nothing is left to
// stop at exit or to repair after a fork.
int64_t td_read(TdFile* files, int64_t count, uint8_t* buffer, int64_t capacity, int64_t threads,
                int64_t patience_milliseconds) {
  const auto batch = std::make_shared<Batch>(files, count, buffer, capacity);
  int64_t started = 0;
  // A small stack is refused where libraries have much thread-local data. At the process's thread
  // limit, the threads that did start share the work.
  while (started < std::min(threads, count) &&
         (start_thread(batch, kStackBytes) || start_thread(batch, 0)))
    ++started;
  if (!started) batch->work();
  return batch->wait(std::chrono::milliseconds(patience_milliseconds));
}

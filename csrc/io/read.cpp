#include "io/read.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>

#include "common/portable.h"
#include "io/checksum.h"
#include "io/identify.h"

namespace td {
namespace {

using Clock = std::chrono::steady_clock;

class Arena {
 public:
  Arena(uint8_t* start, int64_t capacity) : start_(start), capacity_(capacity) {}

  uint8_t* take(int64_t size) {
    const int64_t padded = rounded_up(size, 64);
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

// False if the buffer has no room for it. A file that cannot be read stays TD_OTHER.
template <class Fill>
bool load(TdFile& file, int64_t length, Arena& arena, Fill fill) {
  if (length <= 0 || length > TD_MAX_FILE_BYTES) return true;
  file.length = length;
  uint8_t* data = arena.take(length);
  if (data && fill(data)) {
    file.data = reinterpret_cast<int64_t>(data);
    identify(data, length, file);
  }
  return data;
}

bool load(TdFile& file, Arena& arena) {
  file.layout = TD_OTHER;
  const char* address = reinterpret_cast<const char*>(file.address);
  if (file.place == TD_BYTES) {
    return load(file, file.length, arena,
                [&](uint8_t* data) { return std::memcpy(data, address, file.length); });
  }
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const int descriptor = open(address, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return true;
  int64_t length = file.length;
  if (struct stat status; file.place == TD_PATH)
    length = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
  const bool fitted = load(file, length, arena, [&](uint8_t* data) {
    return read_fully(descriptor, data, length, file.offset) &&
           (file.place != TD_CACHED || crc32c(data, length) == file.checksum);
  });
  close(descriptor);
  return fitted;
}

// Shared with the threads, since one that is stuck in a read outlives the call.
class Batch {
 public:
  Batch(const std::vector<TdFile*>& files, TdBlock buffer)
      : files_(files),
        count_(files.size()),
        arena_(reinterpret_cast<uint8_t*>(buffer.address), buffer.size) {}

  void work() {
    for (int64_t index; (index = next_++) < count_;) {
      TdFile& file = *files_[index];
      const auto start = Clock::now();
      __atomic_store_n(&file.status, int64_t{TD_READING}, __ATOMIC_RELAXED);
      const int64_t status = load(file, arena_) ? TD_FOR_CPU : TD_UNREAD;
      file.nanoseconds = std::chrono::nanoseconds(Clock::now() - start).count();
      __atomic_store_n(&file.status, status, __ATOMIC_RELEASE);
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
  std::vector<TdFile*> files_;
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

constexpr int64_t kMostThreads = 64, kNanosecondsAThread = 75'000;

}  // namespace

// The threads live for one call. Starting them is small against a batch, and nothing is left to
// stop at exit or to repair after a fork.
bool read_files(const std::vector<TdFile*>& files, TdBlock buffer, int64_t threads,
                std::chrono::milliseconds patience) {
  const auto batch = std::make_shared<Batch>(files, buffer);
  int64_t started = 0;
  // A small stack is refused where libraries have much thread-local data. At the process's thread
  // limit, the threads that did start share the work.
  while (started < std::min<int64_t>(threads, files.size()) &&
         (start_thread(batch, kStackBytes) || start_thread(batch, 0)))
    ++started;
  if (!started) batch->work();
  return batch->wait(patience);
}

int64_t threads_after(const std::vector<TdFile*>& files, int64_t usual) {
  std::vector<int64_t> times;
  for (const TdFile* file : files) {
    if (file->place != TD_CACHED) times.push_back(file->nanoseconds);  // a hit hides the disk
  }
  if (times.empty()) return usual;
  // The quickest of the slowest eighth decides, since a few may only have lost their core.
  const auto deciding = times.end() - (times.size() + 7) / 8;
  std::nth_element(times.begin(), deciding, times.end());
  return std::max(usual, std::min(*deciding / kNanosecondsAThread, kMostThreads));
}

}  // namespace td

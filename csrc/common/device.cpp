// The GPU's side of device.h.
#include "common/device.h"

#include <dlfcn.h>

#include "common/cuda_check.h"

namespace td {
namespace {

// A thread that has no context yet has to be left without one. Giving it GPU 0 back with
// cudaSetDevice would create a context there, so the driver's own functions are used.
struct Driver {
  int (*get_context)(void**);
  int (*set_context)(void*);
};

const Driver& driver() {
  static const Driver found = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) throw Error(dlerror());
    return Driver{reinterpret_cast<int (*)(void**)>(dlsym(library, "cuCtxGetCurrent")),
                  reinterpret_cast<int (*)(void*)>(dlsym(library, "cuCtxSetCurrent"))};
  }();
  return found;
}

cudaStream_t of(void* stream) { return static_cast<cudaStream_t>(stream); }

void* new_stream() {
  cudaStream_t made;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "creating a stream");
  return made;
}

}  // namespace

OnDevice::OnDevice(int64_t device) {
  driver().get_context(&context_before_);
  check(cudaSetDevice(static_cast<int>(device)), "selecting the GPU");
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  capture_mode_before_ = mode;
}

OnDevice::~OnDevice() {
  auto mode = static_cast<cudaStreamCaptureMode>(capture_mode_before_);
  cudaThreadExchangeStreamCaptureMode(&mode);
  driver().set_context(context_before_);
}

Stream::~Stream() {
  if (handle_) cudaStreamDestroy(of(handle_));
}

void* Stream::handle() {
  if (!handle_) handle_ = new_stream();
  return handle_;
}

Event::~Event() {
  if (handle_) cudaEventDestroy(static_cast<cudaEvent_t>(handle_));
}

void Event::record(void* stream) {
  auto event = static_cast<cudaEvent_t>(handle_);
  if (!event) {
    check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming),
          "creating an event");
    handle_ = event;
  }
  check(cudaEventRecord(event, of(stream)), "recording an event");
}

void Event::wait() {
  check(cudaEventSynchronize(static_cast<cudaEvent_t>(handle_)), "waiting for the GPU");
}

void Event::hold_up(void* stream) {
  check(cudaStreamWaitEvent(of(stream), static_cast<cudaEvent_t>(handle_), 0), "ordering streams");
}

void queue_copy(void* stream, void* to, const void* from, int64_t size) {
  check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, of(stream)), "queueing a copy");
}

void queue_zeros(void* stream, void* at, int64_t size) {
  check(cudaMemsetAsync(at, 0, size, of(stream)), "clearing scratch memory");
}

}  // namespace td

int td_stream_create(int64_t device, void** stream) {
  return td::guarded([&] {
    const td::OnDevice on(device);
    *stream = td::new_stream();
  });
}

int td_pin(int64_t device, void* memory, int64_t size) {
  return td::guarded([&] {
    const td::OnDevice on(device);
    td::check(cudaHostRegister(memory, size, cudaHostRegisterPortable), "pinning memory");
  });
}

int td_copy(int64_t device, void* stream, void* to, const void* from, int64_t size) {
  return td::guarded([&] {
    const td::OnDevice on(device);
    td::queue_copy(stream, to, from, size);
    td::Event().wait_for(stream);
  });
}

int td_allow_captures() {
  return td::guarded([] {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    td::check(cudaThreadExchangeStreamCaptureMode(&mode), "setting the capture mode");
  });
}

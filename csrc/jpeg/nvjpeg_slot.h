#pragma once

#include "cuda_check.h"

namespace td::nvjpeg {

// A decoder state, the stream that it works on, and an event that a thread can sleep on.
struct Slot {
  void* state = nullptr;
  cudaStream_t stream = nullptr;
  cudaEvent_t done = nullptr;

  void create_stream() {
    int lowest, highest;
    td::check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "reading stream priorities");
    td::check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest),
              "creating a stream");
    td::check(cudaEventCreateWithFlags(&done, cudaEventBlockingSync | cudaEventDisableTiming),
              "creating an event");
  }

  void mark() { td::check(cudaEventRecord(done, stream), "recording an event"); }
  void wait() { td::check(cudaEventSynchronize(done), "waiting for nvJPEG"); }
};

}  // namespace td::nvjpeg

// stream_queue.h without a GPU: the kernels' own steps, in loops.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

template <int Threads>
struct Block {
  int index;
  mutable int steps;

  // The direction alternates, so that a step whose threads depend on each other shows.
  template <class Step>
  bool any(Step step) const {
    const bool backwards = steps++ % 2;
    bool found = false;
    for (int i = 0; i < Threads; ++i) found |= step(backwards ? Threads - 1 - i : i);
    return found;
  }

  template <class Step>
  void each(Step step) const {
    any([&](int thread) { return step(thread), false; });
  }
};

struct Queue {
  void copy(void* to, const void* from, int64_t size) const { std::memcpy(to, from, size); }
  void zero(void* at, int64_t size) const { std::memset(at, 0, size); }

  template <class Kernel, class Work>
  void launch(Kernel, int64_t blocks, const Work& work) const {
    const auto shared = std::make_unique<typename Kernel::Shared>();
    for (int index = static_cast<int>(blocks) - 1; index >= 0; --index) {
      std::memset(static_cast<void*>(shared.get()), 0xA5, sizeof *shared);
      Kernel::run(Block<Kernel::kThreads>{index, index}, *shared, work);
    }
  }
};

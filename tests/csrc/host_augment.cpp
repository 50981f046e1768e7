// td_augment without a GPU: the kernel's own thread function, in a loop.
#include "augment/pass.h"

template <int Planar>
auto thread_for(const TdPass& pass) {
  return pass.fixed_point ? td::run_thread<int, Planar> : td::run_thread<float, Planar>;
}

int td_augment(const TdPass* pass, const TdItem* items, int64_t count, int64_t blocks, int64_t,
               void*) {
  const auto run_thread =
      pass->reads_video ? thread_for<TD_FROM_VIDEO>(*pass) : thread_for<TD_FROM_YCBCR>(*pass);
  for (int block = 0; block < blocks; ++block) {
    for (int thread = 0; thread < td::kThreads; ++thread)
      run_thread(*pass, items, static_cast<int>(count), block, thread);
  }
  return TD_OK;
}

// td_augment without a GPU: the kernel's own thread function, in a loop.
#include "augment/sequence.h"

template <class T, int Planar>
auto thread_for(td::Variant<T, Planar>) {
  return td::run_thread<T, Planar>;
}

int td_augment(const TdChain* chain, const TdItem* uploaded, int64_t, void*) {
  const auto launch = [&](auto variant, const TdPass& pass, const TdItem* items, int64_t blocks) {
    for (int block = 0; block < blocks; ++block) {
      for (int thread = 0; thread < td::kThreads; ++thread)
        thread_for(variant)(pass, items, static_cast<int>(chain->count), block, thread);
    }
  };
  td::queue_passes(*chain, uploaded, launch);
  return TD_OK;
}

// td_augment and td_effects without a GPU: the kernels' own functions, in loops.
#include "augment/sequence.h"
#include "effects/sweep.h"
#include "host_queue.h"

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

int td_effects(const TdEffects* plan, const uint8_t* table, const uint8_t* uploaded,
               uint8_t* scratch, int64_t, void*) {
  td::effects::queue_sweeps(Queue{}, *plan, table, uploaded, scratch);
  return TD_OK;
}

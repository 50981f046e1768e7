#include "effects/sweep.h"
#include "stream_queue.h"

int td_effects(const TdEffects* plan, const uint8_t* table, const uint8_t* uploaded,
               uint8_t* scratch, int64_t device, void* stream) {
  return td::guarded([&] {
    td::effects::queue_sweeps(td::StreamQueue(device, stream), *plan, table, uploaded, scratch);
  });
}

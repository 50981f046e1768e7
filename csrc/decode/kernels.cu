#include "decode/sequence.h"
#include "stream_queue.h"

int td_decode(const TdDecode* plan, const uint8_t* table, uint8_t* scratch, int32_t* damaged,
              int64_t device, void* stream) {
  return td::guarded(
      [&] { td::queue_decode(td::StreamQueue(device, stream), *plan, table, scratch, damaged); });
}

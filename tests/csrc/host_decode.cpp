// td_decode without a GPU.
#include "decode/sequence.h"
#include "host_queue.h"

int td_decode(const TdDecode* plan, const uint8_t* table, uint8_t* scratch, int32_t* damaged,
              int64_t, void*) {
  td::queue_decode(Queue{}, *plan, table, scratch, damaged);
  return TD_OK;
}

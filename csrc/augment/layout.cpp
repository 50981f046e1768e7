#include "augment/pass.h"

static_assert(sizeof(TdPass::program) == TD_MAX_INSTRUCTIONS * sizeof(TdInstruction));

int64_t td_augment_layout(TdItem* items, int64_t count) {
  int64_t blocks = 0;
  for (TdItem* item = items; item < items + count; ++item) {
    item->first_block = blocks;
    blocks += td::tiles_across(*item) * ((item->height - 1) / td::tile_height(*item) + 1);
  }
  return blocks;
}

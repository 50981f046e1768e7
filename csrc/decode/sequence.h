// The copies and launches of one call, for a CUDA stream or for the host's stand-in.
#pragma once

#include "decode/coefficients.h"
#include "decode/samples.h"
#include "decode/synchronise.h"

namespace td {

template <class Queue>
void queue_decode(const Queue& queue, const TdDecode& plan, const uint8_t* table, uint8_t* scratch,
                  int32_t* damaged) {
  const auto* jobs = reinterpret_cast<const Job*>(scratch);
  const auto* segments = reinterpret_cast<const Segment*>(jobs + plan.scans);
  const Batch batch{jobs,
                    static_cast<int>(plan.scans),
                    segments,
                    reinterpret_cast<const Turn*>(segments + plan.segments),
                    scratch + plan.data_at,
                    reinterpret_cast<Lookups*>(scratch + plan.lookups_at),
                    reinterpret_cast<Words*>(scratch + plan.words_at),
                    reinterpret_cast<Link*>(scratch + plan.links_at),
                    reinterpret_cast<int*>(scratch + plan.counts_at),
                    scratch + plan.planes_at,
                    reinterpret_cast<int32_t*>(scratch + plan.damaged_at),
                    reinterpret_cast<uint16_t*>(scratch + plan.dc_at),
                    reinterpret_cast<int16_t*>(scratch + plan.coefficients_at)};
  queue.copy(scratch, table, plan.table_size);
  queue.copy(scratch + plan.data_at + plan.data % kChunkBytes,
             reinterpret_cast<const void*>(plan.data), plan.data_size);
  queue.zero(scratch + plan.damaged_at, plan.scratch_size - plan.damaged_at);
  queue.launch(BuildLookups{}, 3 * plan.scans, batch);
  queue.launch(Synchronise{}, plan.tiles, batch);
  queue.launch(Join{}, plan.scans, batch);
  queue.launch(Extract{}, plan.tiles, batch);
  queue.launch(Predict{}, 3 * plan.scans, batch);
  queue.launch(Transform{}, plan.block_groups, batch);
  if (plan.expands) queue.launch(Expand{}, 3 * kExpandingGroups * plan.scans, batch);
  queue.copy(damaged, batch.damaged, plan.pictures * sizeof(int32_t));
}

}  // namespace td

// The launches of one call, for a CUDA stream or for the host's stand-in.
#pragma once

#include <algorithm>

#include "augment/pass.h"

namespace td {

template <class T, int Planar>
struct Variant {};

// Calls launch(variant, pass, its items, thread blocks) for each pass.
template <class Launch>
void queue_passes(const TdChain& chain, const TdItem* uploaded, Launch launch) {
  for (int64_t number = 0; number < chain.length; ++number) {
    const TdPass& pass = reinterpret_cast<const TdPass*>(chain.passes)[number];
    const TdItem* items = reinterpret_cast<const TdItem*>(chain.items) + number * chain.count;
    const TdItem& last = items[chain.count - 1];
    const auto with = [&](auto variant) {
      launch(variant, pass, uploaded + number * chain.count, last.first_block + blocks_for(last));
    };
    const auto is_video = [](const TdItem& item) { return item.source.format == TD_FROM_VIDEO; };
    const bool video = std::any_of(items, items + chain.count, is_video);
    if (pass.fixed_point) {
      video ? with(Variant<int, TD_FROM_VIDEO>{}) : with(Variant<int, TD_FROM_YCBCR>{});
    } else {
      video ? with(Variant<float, TD_FROM_VIDEO>{}) : with(Variant<float, TD_FROM_YCBCR>{});
    }
  }
}

}  // namespace td

// A table is the bytes that a plan uploads to tell its kernels what to do.
#pragma once

#include <cstdint>
#include <vector>

#include "common/portable.h"

namespace td {

// Gives the items' offset into the table.
template <class Item>
int64_t append_to(std::vector<uint8_t>& table, const std::vector<Item>& items) {
  const int64_t at = rounded_up(table.size(), 16);
  const auto* bytes = reinterpret_cast<const uint8_t*>(items.data());
  table.resize(at);
  table.insert(table.end(), bytes, bytes + items.size() * sizeof(Item));
  return at;
}

}  // namespace td

#include "jpeg/scan.h"

#include <algorithm>

namespace td {
namespace {

constexpr int kRestart0 = 0xD0, kEnd = 0xD9;

// The first 0xFF from `at` on that is not followed by a stuffed zero, or -1.
int64_t next_marker(Bytes scan, int64_t at) {
  // The compiler vectorises this loop. memchr would stop at each of the hundreds of stuffed bytes.
  constexpr int kChunk = 256;
  for (; at + kChunk < scan.size; at += kChunk) {
    const uint8_t* chunk = scan.data + at;
    uint8_t found = 0;
    for (int i = 0; i < kChunk; ++i) found |= (chunk[i] == 0xFF ? 0xFF : 0) & chunk[i + 1];
    if (found) break;
  }
  for (; at + 1 < scan.size; ++at) {
    if (scan[at] == 0xFF && scan[at + 1] != 0) return at;
  }
  return -1;
}

// Reads the codes between two markers, and drops their values.
class Codes {
 public:
  explicit Codes(Bytes bytes) : bytes_(bytes) {}

  bool skip_block(const HuffmanTable (&tables)[2]) {
    if (skip_coefficient(tables[0]) < 0) return false;
    for (int position = 1; position < 64; ++position) {
      const int symbol = skip_coefficient(tables[1]);
      if (symbol <= 0) return symbol == 0;  // 0 ends the block
      position += symbol >> 4;
      if (position > 63 || (!(symbol & 15) && symbol != 0xF0)) return false;
    }
    return true;
  }

  bool only_padding_is_left() const { return at_ >= bytes_.size && held_ < 8; }

 private:
  // The coefficient's symbol, or -1 for an unknown code or the end of the data.
  int skip_coefficient(const HuffmanTable& table) {
    for (; held_ <= 56 && at_ < bytes_.size; held_ += 8) {
      bits_ |= static_cast<uint64_t>(bytes_[at_]) << (56 - held_);
      at_ += bytes_[at_] == 0xFF ? 2 : 1;
    }
    for (int length = 1, first_code = 0, first_symbol = 0; length <= 16; ++length) {
      const int count = table.counts[length - 1];
      const int rank = static_cast<int>(bits_ >> (64 - length)) - first_code;
      if (rank < count) {
        const int symbol = table.counts[16 + first_symbol + rank], used = length + (symbol & 15);
        if (used > held_) return -1;
        bits_ <<= used;
        held_ -= used;
        return symbol;
      }
      first_code = 2 * (first_code + count);
      first_symbol += count;
    }
    return -1;
  }

  Bytes bytes_;
  int64_t at_ = 0;
  uint64_t bits_ = 0;
  int held_ = 0;
};

bool holds_exactly(Bytes interval, int64_t mcus, const ScanLayout& layout) {
  Codes codes(interval);
  for (; mcus > 0; --mcus) {
    for (int block = 0; block < layout.blocks[0] + layout.blocks[1]; ++block) {
      if (!codes.skip_block(layout.tables[block >= layout.blocks[0]])) return false;
    }
  }
  return codes.only_padding_is_left();
}

}  // namespace

int64_t checked_scan_length(Bytes scan, const ScanLayout& layout) {
  const int64_t first_marker = next_marker(scan, 0);
  int64_t restarts = 0, end = first_marker;
  for (; end >= 0 && scan[end + 1] != kEnd; end = next_marker(scan, end + 2)) {
    if (scan[end + 1] != kRestart0 + restarts++ % 8) return 0;
  }
  const int64_t interval = layout.restart_interval ? layout.restart_interval : layout.mcus;
  if (end < 0 || restarts != (layout.mcus - 1) / interval) return 0;

  // Every block takes at least a DC code and an AC code.
  int least_bits = 0;
  for (int kind : {0, 1}) {
    const auto& tables = layout.tables[kind];
    least_bits += layout.blocks[kind] * (tables[0].shortest + tables[1].shortest);
  }
  if (8 * end < layout.mcus * least_bits) return 0;

  // Following the codes is most of the cost of a CPU decode. So it is done for the first restart
  // interval alone, which is the whole of a scan without restarts, and only where that is short.
  const bool affordable = first_marker <= std::max<int64_t>(4096, end / 64);
  const Bytes first{scan.data, first_marker};
  if (affordable && !holds_exactly(first, std::min(interval, layout.mcus), layout)) return 0;
  return end + 2;
}

}  // namespace td

// Reading a chunk's Huffman codes.
#pragma once

#include "decode/block.h"

namespace td {

// What a code means: its bits with those of its value, the value's bits alone, and how far it moves
// along the zigzag. A move to 65..127 is damage, and the end of a block moves further than that.
class Code {
 public:
  static constexpr int kUnknown = 0;  // in a table: the first 10 bits do not settle it

  TD_DEVICE explicit Code(int packed) : packed_(packed) {}
  TD_DEVICE Code(int length, int size, int move)
      : packed_(move << 9 | size << 5 | (length + size)) {}

  TD_DEVICE int packed() const { return packed_; }
  TD_DEVICE int bits() const { return packed_ & 31; }
  TD_DEVICE int size() const { return packed_ >> 5 & 15; }
  TD_DEVICE int move() const { return packed_ >> 9; }

  // `window` has the code in its highest bits.
  TD_DEVICE int value(uint32_t window) const {
    const int mask = (1 << size()) - 1, raw = static_cast<int>(window >> (32 - bits())) & mask;
    return raw > mask >> 1 ? raw : raw - mask;
  }

  // The code that 16 bits start with.
  static TD_DEVICE Code search(const uint8_t* table, bool is_ac, int bits) {
    for (int length = 1, first_code = 0, first_symbol = 16; length <= 16; ++length) {
      const int count = table[length - 1], rank = (bits >> (16 - length)) - first_code;
      if (rank < count) {
        const int symbol = table[first_symbol + rank], size = symbol & 15, zeros = symbol >> 4;
        return Code(length, size, is_ac && !size && zeros < 15 ? 127 : zeros + 1);
      }
      first_code = 2 * (first_code + count);
      first_symbol += count;
    }
    return Code(16, 0, is_ac ? 64 : 65);
  }

 private:
  int packed_;
};

struct BuildLookups {
  static constexpr int kThreads = 256;
  struct Shared {};

  // A block makes one table.
  template <class Block>
  static TD_DEVICE void run(const Block& block, Shared&, const Batch& batch) {
    const int number = block.index / 6, c = block.index / 2 % 3, is_ac = block.index % 2;
    const Job& job = batch.jobs[number];
    if (c >= job.components) return;
    block.each([&](int thread) {
      for (int at = thread; at < kLookupEntries; at += kThreads) {
        const bool coarse = at < kCoarseEntries;
        const int bits = coarse ? at << kCoarseShift : at - kCoarseEntries + kDenseFrom;
        const Code code = Code::search(job.huffman[c][is_ac], is_ac, bits);
        const bool settled = !coarse || code.bits() - code.size() <= 16 - kCoarseShift;
        batch.lookups[number].entry[c][is_ac][at] = settled ? code.packed() : Code::kUnknown;
      }
    });
  }
};

// Where a decoder stands on the border of two chunks.
struct State {
  int bit;     // within the later chunk: under 32
  int phase;   // the block's place in Job::period
  int zigzag;  // 0 where a DC code is next

  TD_DEVICE static State of(int packed) { return {packed & 31, packed >> 5 & 15, packed >> 9}; }
  TD_DEVICE int packed() const { return bit | phase << 5 | zigzag << 9; }
};

struct Chunk {
  const Job& job;
  const Lookups& lookups;
  const Words& words;
  int column;

  // The 32 bits from `bit` on.
  TD_DEVICE uint32_t window(int bit) const {
    const uint32_t high = words.word[bit >> 5][column], low = words.word[(bit >> 5) + 1][column];
#ifdef __CUDA_ARCH__
    return __funnelshift_l(low, high, bit);
#else
    return static_cast<uint32_t>((static_cast<uint64_t>(high) << 32 | low) >> (32 - (bit & 31)));
#endif
  }

  TD_DEVICE Code code(int component, bool is_ac, uint32_t window) const {
    const int bits = static_cast<int>(window >> 16);
    const int at = larger(bits >> kCoarseShift, bits - kDenseFrom + kCoarseEntries);
    const int packed = lookups.entry[component][is_ac][at];
    if (packed != Code::kUnknown) return Code(packed);
    return Code::search(job.huffman[component][is_ac], is_ac, bits);
  }

  // Follows the codes from link.entry, sets link.exit, and gives the number of blocks that end.
  TD_DEVICE int skim(Link& link) const {
    const int end = link.end, available = link.available, period = job.period;
    const uint32_t component_of = job.component_of;
    // Flat areas repeat with the MCU, so a wrong phase never shows in them and their chunks get in
    // step one after the other. Taking whole words of them keeps that short.
    const int flat_bits = job.flat_bits, flat_shift = (32 - flat_bits) & 31;
    const int flat_until = flat_bits ? end - flat_bits : -1, flat_blocks = job.flat_blocks;
    const uint32_t flat_code = job.flat_code;

    // The slowest file of a batch waits on this loop, so it has selections and no branches. What a
    // code does is counted a step late, since the last may be only the padding of its segment.
    State now = State::of(link.entry);
    int blocks = 0, ended = 0;
    bool damaged = false, overran = false;
    while (now.bit < end) {
      blocks += ended;
      damaged |= overran;
      const uint32_t bits = window(now.bit);
      const Code next = code(component_of >> 2 * now.phase & 3, now.zigzag > 0, bits);
      const bool flat = (bits >> flat_shift == flat_code) & !(now.zigzag | now.phase) &
                        (now.bit <= flat_until);
      const int zigzag = flat ? 0 : now.zigzag + next.move();
      const int next_phase = now.phase + 1 == period ? 0 : now.phase + 1;
      now.bit += flat ? flat_bits : next.bits();
      now.phase = zigzag < 64 ? now.phase : next_phase;
      now.zigzag = zigzag < 64 ? zigzag : 0;
      ended = flat ? flat_blocks : zigzag >= 64;
      overran = (zigzag > 64) & (zigzag < 128);
    }
    if (now.bit <= available) {
      blocks += ended;
      damaged |= overran;
    }
    now.bit = smaller(now.bit, available) - end;
    link.exit = static_cast<uint16_t>(now.packed());
    link.damaged = static_cast<uint8_t>(damaged);
    return blocks;
  }
};

// The shared memory of a block that has a tile.
struct Tile {
  Lookups lookups;
  Words words;

  TD_DEVICE void load_lookups(const Batch& batch, const Job& job, int thread) {
    const int size = job.components * static_cast<int>(sizeof lookups.entry[0]);
    copy_share<kTileThreads>(lookups, batch.lookups[&job - batch.jobs], thread, size);
  }
};

}  // namespace td

// Looking for damage in a baseline scan, at a small part of the cost of decoding it.
#pragma once

#include "jpeg/bytes.h"

namespace td {

struct HuffmanTable {
  const uint8_t* counts = nullptr;  // of codes of 1 to 16 bits; the symbols follow them
  int shortest = 0;
};

struct ScanLayout {
  HuffmanTable tables[2][2];  // [luma or chroma][DC or AC]
  int blocks[2];              // in one MCU: of luma, of chroma
  int64_t mcus;
  int restart_interval;
};

// The length of the entropy-coded data with its end marker, or 0 if it is seen to be damaged.
int64_t checked_scan_length(Bytes scan, const ScanLayout& layout);

}  // namespace td

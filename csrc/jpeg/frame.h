// What the markers of an 8-bit, Huffman-coded JPEG say, be it sequential or progressive.
#pragma once

#include <vector>

#include "common/bytes.h"

namespace td {

constexpr int kMaxComponents = 4;
// The same as in torchdali/media/image/jpeg_limits.py, which reports a file that has more.
constexpr int kMaxScans = 256;

struct Component {
  int id, across, down;  // its blocks in an interleaved MCU
  int quantiser_slot;
  const uint8_t* quantiser;  // as DQT has it: precision and slot, then 64 values
};

struct HuffmanTable {
  const uint8_t* counts;  // of codes of 1 to 16 bits; the symbols follow them
  int symbols;
  int shortest;
};

// Which bits of which coefficients a scan has. A sequential scan has them all.
struct Band {
  int first, last;  // in zigzag order, both included
  int low_bit;
  bool refines;  // whether it has that bit alone, below those of earlier scans
};

struct Scan {
  int components;
  int component[kMaxComponents];           // their places in the frame, rising
  HuffmanTable tables[kMaxComponents][2];  // [component of the scan][DC or AC]; zeros if unused
  int across[kMaxComponents], down[kMaxComponents];  // their blocks in an MCU
  Band band;
  int mcus_across, mcus;
  int interval;  // MCUs from restart to restart; all of them if there is none
  Bytes data;    // entropy-coded, with the restart markers

  int intervals() const { return (mcus - 1) / interval + 1; }
};

enum class Colour { kGrey, kYCbCr, kRgb, kCmyk, kYcck };

struct Frame {
  int width, height;
  int components;
  int most_across, most_down;
  Component component[kMaxComponents];
  std::vector<Scan> scans;
  Colour colour;
  bool is_progressive;
  bool has_app1;
  // Baseline, in one scan, with its own tables in the usual slots and nothing between segments.
  bool is_plain;
  int64_t size;  // up to and including the end-of-image marker
};

// False for a file of another kind, or one that is seen to be damaged. The width, the height and
// `is_progressive` are set even then, if a frame header was reached.
//
// `bytes_are_exact` says that an earlier call has accepted these bytes and given their size. A
// lone scan without restarts is then not searched for its end again.
bool parse_frame(Bytes bytes, Frame& frame, bool bytes_are_exact = false);

}  // namespace td

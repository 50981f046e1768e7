// What the markers of a sequential, 8-bit, Huffman-coded JPEG say.
#pragma once

#include "jpeg/bytes.h"

namespace td {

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

struct Scan {
  int components, first_component;  // they are neighbours in the frame
  HuffmanTable tables[3][2];        // [component of the scan][DC or AC]
  int across[3], down[3];           // their blocks in an MCU
  int mcus_across, mcus;
  int interval;  // MCUs from restart to restart; all of them if there is none
  Bytes data;    // entropy-coded, with the restart markers

  int intervals() const { return (mcus - 1) / interval + 1; }
};

struct Frame {
  int width, height;
  int components, scans;
  int most_across, most_down;
  Component component[3];
  Scan scan[3];
  bool is_rgb;
  bool has_app1;
  // Baseline, in one scan, with its own tables in the usual slots and nothing between segments.
  bool is_plain;
  int64_t size;  // up to and including the end-of-image marker
};

// False for a file of another kind, or one that is seen to be damaged. The size is set even then,
// if a frame header was reached.
//
// `bytes_are_exact` says that an earlier call has accepted these bytes and given their size. A
// lone scan without restarts is then not searched for its end again.
bool parse_frame(Bytes bytes, Frame& frame, bool bytes_are_exact = false);

}  // namespace td

#include "jpeg/header.h"

#include <cstring>

namespace td {
namespace {

enum Marker {
  kBaseline = 0xC0,
  kHuffman = 0xC4,
  kRestart0 = 0xD0,
  kStart = 0xD8,
  kEnd = 0xD9,
  kScan = 0xDA,
  kQuantisation = 0xDB,
  kRestartInterval = 0xDD,
  kApp0 = 0xE0,
  kApp1 = 0xE1,
  kApp14 = 0xEE,
  kApp15 = 0xEF,
  kComment = 0xFE,
};

constexpr int kMaxSide = 16384;  // the engines' limit

struct Bytes {
  const uint8_t* data;
  int64_t size;

  int operator[](int64_t at) const { return data[at]; }
  int word(int64_t at) const { return data[at] << 8 | data[at + 1]; }
  Bytes from(int64_t at) const { return {data + at, size - at}; }
  bool starts_with(const char* text, int length) const {
    return size >= length && std::memcmp(data, text, length) == 0;
  }
};

struct Header {
  int components = 0;
  int id[3] = {}, sampling[3] = {}, quantiser[3] = {};
  bool has_quantiser[4] = {};
  int shortest_code[2][2] = {};  // [DC or AC][table]; 0 until the table is defined
  int restart_interval = 0;
  int adobe_transform = -1;
};

bool is_frame(int marker) {
  return marker >> 4 == 0xC && marker != kHuffman && marker != 0xC8 && marker != 0xCC;
}

bool read_frame(int marker, Bytes body, Header& header, TdFile& file) {
  if (header.components || body.size < 6) return false;
  file.height = body.word(1);
  file.width = body.word(3);
  const int count = body[5];
  if (marker != kBaseline || body[0] != 8 || (count != 1 && count != 3)) return false;
  if (body.size != 6 + 3 * count) return false;
  header.components = count;
  for (int c = 0; c < count; ++c) {
    header.id[c] = body[6 + 3 * c];
    header.sampling[c] = body[7 + 3 * c];
    header.quantiser[c] = body[8 + 3 * c];
  }
  return file.width > 0 && file.height > 0 && file.width <= kMaxSide && file.height <= kMaxSide;
}

bool read_quantisers(Bytes body, Header& header) {
  for (; body.size > 0; body = body.from(65)) {
    // A high nibble marks a 16-bit table, which a baseline file cannot have.
    if (body.size < 65 || body[0] > 3 || header.has_quantiser[body[0]]) return false;
    header.has_quantiser[body[0]] = true;
  }
  return true;
}

bool read_huffman_tables(Bytes body, Header& header) {
  while (body.size > 0) {
    if (body.size < 17) return false;
    const int is_ac = body[0] >> 4, table = body[0] & 15;
    if (is_ac > 1 || table > 1 || header.shortest_code[is_ac][table]) return false;
    int symbols = 0, shortest = 0, code_space = 0;
    for (int length = 16; length >= 1; --length) {
      symbols += body[length];
      code_space += body[length] << (16 - length);
      if (body[length]) shortest = length;
    }
    // The code of all ones is reserved, so a valid table never fills the code space.
    if (!symbols || symbols > (is_ac ? 162 : 12) || code_space >= 1 << 16) return false;
    if (body.size < 17 + symbols) return false;
    for (int i = 0; i < symbols; ++i) {
      if (is_ac ? (body[17 + i] & 15) > 10 : body[17 + i] > 11) return false;
    }
    header.shortest_code[is_ac][table] = shortest;
    body = body.from(17 + symbols);
  }
  return true;
}

bool read_segment(int marker, Bytes body, Header& header, TdFile& file) {
  if (is_frame(marker)) return read_frame(marker, body, header, file);
  if (marker == kQuantisation) return read_quantisers(body, header);
  if (marker == kHuffman) return read_huffman_tables(body, header);
  if (marker == kRestartInterval) {
    if (body.size != 2) return false;
    header.restart_interval = body.word(0);
    return true;
  }
  if (marker == kApp1) file.has_app1 = 1;
  if (marker == kApp14 && body.size >= 12 && body.starts_with("Adobe", 5))
    header.adobe_transform = body[11];
  return marker == kComment || (marker >= kApp0 && marker <= kApp15);
}

// One scan holds every component, luma with the first Huffman tables and chroma with the second.
bool is_ordinary_scan(Bytes body, const Header& header) {
  const int count = header.components;
  if (!count || body.size != 4 + 2 * count || body[0] != count) return false;
  for (int c = 0; c < count; ++c) {
    const int table = c > 0;
    if (body[1 + 2 * c] != header.id[c] || body[2 + 2 * c] != table * 0x11) return false;
    if (!header.shortest_code[0][table] || !header.shortest_code[1][table]) return false;
    if (header.quantiser[c] > 3 || !header.has_quantiser[header.quantiser[c]]) return false;
  }
  const Bytes selection = body.from(1 + 2 * count);
  return selection[0] == 0 && selection[1] == 63 && selection[2] == 0;
}

int layout_of(const Header& header) {
  if (header.components == 1) return header.sampling[0] == 0x11 ? TD_GREY : TD_OTHER;
  const int* id = header.id;
  if (id[0] == id[1] || id[0] == id[2] || id[1] == id[2]) return TD_OTHER;
  // Decoders disagree on which mark wins, so a file with any mark of RGB coding is left out.
  if (header.adobe_transform != -1 && header.adobe_transform != 1) return TD_OTHER;
  if (id[0] == 'R' && id[1] == 'G' && id[2] == 'B') return TD_OTHER;
  if (header.sampling[1] != 0x11 || header.sampling[2] != 0x11) return TD_OTHER;
  switch (header.sampling[0]) {
    case 0x11: return TD_444;
    case 0x21: return TD_422;
    case 0x12: return TD_440;
    case 0x22: return TD_420;
    default: return TD_OTHER;
  }
}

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

// The length of the entropy-coded data with its end marker, or 0 if it is visibly damaged.
int64_t scan_length(Bytes scan, const Header& header, const TdFile& file) {
  const int across = header.sampling[0] >> 4, down = header.sampling[0] & 15;
  const int64_t mcus = ((file.width - 1) / (8 * across) + 1) * ((file.height - 1) / (8 * down) + 1);
  int64_t restarts = 0, at = 0;
  for (;; at += 2) {
    at = next_marker(scan, at);
    if (at < 0) return 0;
    if (scan[at + 1] == kEnd) break;
    if (scan[at + 1] != kRestart0 + restarts++ % 8) return 0;
  }
  if (restarts != (header.restart_interval ? (mcus - 1) / header.restart_interval : 0)) return 0;

  // Every block takes at least a DC code and an AC code.
  const auto& shortest = header.shortest_code;
  const int least_bits = across * down * (shortest[0][0] + shortest[1][0]) +
                         (header.components - 1) * (shortest[0][1] + shortest[1][1]);
  return 8 * at >= mcus * least_bits ? at + 2 : 0;
}

}  // namespace

void inspect_jpeg(const uint8_t* data, int64_t size, TdFile& file) {
  const Bytes bytes{data, size};
  file.layout = TD_OTHER;
  if (size < 2 || bytes[0] != 0xFF || bytes[1] != kStart) return;
  Header header;
  for (int64_t at = 2; at + 4 <= size && bytes[at] == 0xFF;) {
    const int marker = bytes[at + 1], length = bytes.word(at + 2);
    if (length < 2 || at + 2 + length > size) return;
    const Bytes body{data + at + 4, length - 2};
    at += 2 + length;
    if (marker != kScan) {
      if (!read_segment(marker, body, header, file)) return;
      continue;
    }
    if (!is_ordinary_scan(body, header)) return;
    const int layout = layout_of(header);
    const int64_t scan = layout == TD_OTHER ? 0 : scan_length(bytes.from(at), header, file);
    if (scan) {
      file.layout = layout;
      file.size = at + scan;
    }
    return;
  }
}

}  // namespace td

#include "jpeg/header.h"

#include "jpeg/scan.h"

namespace td {
namespace {

enum Marker {
  kBaseline = 0xC0,
  kHuffman = 0xC4,
  kStart = 0xD8,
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

struct Header {
  int components = 0;
  int id[3] = {}, sampling[3] = {}, quantiser[3] = {};
  bool has_quantiser[4] = {};
  ScanLayout scan = {};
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
    if (is_ac > 1 || table > 1 || header.scan.tables[table][is_ac].counts) return false;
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
    header.scan.tables[table][is_ac] = {body.data + 1, shortest};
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
    header.scan.restart_interval = body.word(0);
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
    if (!header.scan.tables[table][0].counts || !header.scan.tables[table][1].counts) return false;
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

int64_t scan_length(Bytes scan, const Header& header, const TdFile& file) {
  const int across = header.sampling[0] >> 4, down = header.sampling[0] & 15;
  ScanLayout layout = header.scan;
  layout.blocks[0] = across * down;
  layout.blocks[1] = header.components - 1;
  layout.mcus = ((file.width - 1) / (8 * across) + 1) * ((file.height - 1) / (8 * down) + 1);
  return checked_scan_length(scan, layout);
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

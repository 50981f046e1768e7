#include "jpeg/frame.h"

#include <algorithm>

#include "jpeg/progression.h"
#include "jpeg/scan.h"
#include "jpeg/standard_tables.h"
#include "common/portable.h"

namespace td {
namespace {

enum Marker {
  kBaseline = 0xC0,
  kProgressive = 0xC2,
  kHuffman = 0xC4,
  kEnd = 0xD9,
  kScan = 0xDA,
  kQuantisation = 0xDB,
  kRestartInterval = 0xDD,
  kApp0 = 0xE0,
  kApp1 = 0xE1,
  kApp2 = 0xE2,
  kApp14 = 0xEE,
  kApp15 = 0xEF,
  kComment = 0xFE,
};

constexpr int kMaxSide = 65500;          // libjpeg's limit
constexpr int64_t kMaxPixels = 1 << 30;  // the kernels count samples in an int
constexpr int kMaxBlocksAnMcu = 10;

bool is_frame(int marker) {
  return marker >> 4 == 0xC && marker != kHuffman && marker != 0xC8 && marker != 0xCC;
}

class Parser {
 public:
  Parser(Bytes bytes, Frame& frame, bool exact) : bytes_(bytes), frame_(frame), exact_(exact) {}

  bool run() {
    frame_ = {};
    if (!bytes_.starts_with("\xFF\xD8\xFF", 3)) return false;
    read_huffman_tables({kStandardTables, sizeof kStandardTables});
    std::fill_n(&defined_[0][0], 8, false);
    frame_.is_plain = true;
    for (at_ = 2; skip_to_marker();) {
      const int marker = bytes_[at_ + 1];
      if (marker == kEnd) {
        frame_.size = at_ + 2;
        return frame_.is_progressive ? progression_.is_sharp(frame_.components) : has_all_scans();
      }
      if (at_ + 4 > bytes_.size || has_all_scans()) return false;
      const int length = bytes_.word(at_ + 2);
      if (length < 2 || at_ + 2 + length > bytes_.size) return false;
      const Bytes body{bytes_.data + at_ + 4, length - 2};
      at_ += 2 + length;
      if (!read_segment(marker, body)) return false;
    }
    return false;
  }

 private:
  void plain_if(bool condition) { frame_.is_plain &= condition; }
  bool has_all_scans() const { return scanned_ && scanned_ == frame_.components; }

  // Passes over junk and fill bytes, as libjpeg and Pillow do.
  bool skip_to_marker() {
    for (; at_ + 2 <= bytes_.size; ++at_) {
      if (bytes_[at_] == 0xFF && bytes_[at_ + 1] != 0xFF) return true;
      plain_if(false);
    }
    return false;
  }

  bool read_segment(int marker, Bytes body) {
    if (is_frame(marker)) return read_frame(marker, body);
    if (marker == kQuantisation) return read_quantisers(body);
    if (marker == kHuffman) return read_huffman_tables(body);
    if (marker == kScan) return read_scan(body);
    if (marker == kRestartInterval) {
      if (body.size == 2) restart_interval_ = body.word(0);
      return body.size == 2;
    }
    return marker == kComment || (marker >= kApp0 && marker <= kApp15 && read_app(marker, body));
  }

  // Pillow refuses a file in which one of these is too short for the fields that it reads.
  bool read_app(int marker, Bytes body) {
    if (!frame_.scans.empty()) return true;
    if (marker == kApp1) frame_.has_app1 = true;
    if (marker == kApp0 && body.starts_with("JFIF", 4)) {
      has_jfif_ |= body.size >= 14 && body[4] == 0;
      return body.size >= 7;
    }
    if (marker == kApp14 && body.starts_with("Adobe", 5)) {
      if (body.size >= 12) adobe_transform_ = body[11];
      return body.size >= 7;
    }
    return !(marker == kApp2 && body.starts_with("ICC_PROFILE", 12) && body.size < 14);
  }

  bool read_frame(int marker, Bytes body) {
    if (frame_.components || body.size < 6) return false;
    frame_.height = body.word(1);
    frame_.width = body.word(3);
    const int count = body[5];
    frame_.is_progressive = marker == kProgressive;
    if (marker > kProgressive || body[0] != 8) return false;
    if ((count != 1 && count != 3 && count != 4) || body.size != 6 + 3 * count) return false;
    plain_if(marker == kBaseline && count < 4);
    frame_.components = count;
    for (int c = 0; c < count; ++c) {
      const Bytes entry = body.from(6 + 3 * c);
      Component& one = frame_.component[c];
      one = {entry[0], entry[1] >> 4, entry[1] & 15, entry[2], nullptr};
      if (one.across < 1 || one.across > 4 || one.down < 1 || one.down > 4) return false;
      for (int other = 0; other < c; ++other) {
        if (frame_.component[other].id == one.id) return false;
      }
      frame_.most_across = std::max(frame_.most_across, one.across);
      frame_.most_down = std::max(frame_.most_down, one.down);
    }
    for (int c = 0; c < count; ++c) {
      const Component& one = frame_.component[c];
      if (frame_.most_across % one.across || frame_.most_down % one.down) return false;
    }
    const int64_t pixels = static_cast<int64_t>(frame_.width) * frame_.height;
    return pixels > 0 && pixels <= kMaxPixels && std::max(frame_.width, frame_.height) <= kMaxSide;
  }

  bool read_quantisers(Bytes body) {
    while (body.size > 0) {
      const int wide = body[0] >> 4, slot = body[0] & 15, size = wide ? 129 : 65;
      if (wide > 1 || slot > 3 || body.size < size) return false;
      plain_if(!wide && !quantisers_[slot]);
      quantisers_[slot] = body.data;
      body = body.from(size);
    }
    return true;
  }

  bool read_huffman_tables(Bytes body) {
    while (body.size > 0) {
      if (body.size < 17) return false;
      const int is_ac = body[0] >> 4, slot = body[0] & 15;
      int symbols = 0, shortest = 0, code_space = 0;
      for (int length = 16; length >= 1; --length) {
        symbols += body[length];
        code_space += body[length] << (16 - length);
        if (body[length]) shortest = length;
      }
      if (is_ac > 1 || slot > 3 || !symbols || symbols > 256) return false;
      // The code of all ones is reserved, so a valid table never fills the code space.
      if (code_space >= 1 << 16 || body.size < 17 + symbols) return false;
      int largest = 0;
      for (int i = 0; i < symbols; ++i)
        largest = std::max(largest, is_ac ? body[17 + i] & 15 : body[17 + i]);
      if (largest > 15) return false;
      plain_if(slot < 2 && !defined_[slot][is_ac]);
      plain_if(is_ac ? symbols <= 162 && largest <= 10 : symbols <= 12 && largest <= 11);
      tables_[slot][is_ac] = {body.data + 1, symbols, shortest};
      defined_[slot][is_ac] = true;
      body = body.from(17 + symbols);
    }
    return true;
  }

  // That is libjpeg's rule. Other decoders disagree on which mark wins.
  Colour settle_colour() {
    const Component* one = frame_.component;
    if (frame_.components == 1) return Colour::kGrey;
    if (frame_.components == 4) return adobe_transform_ > 0 ? Colour::kYcck : Colour::kCmyk;
    const bool named_rgb = one[0].id == 'R' && one[1].id == 'G' && one[2].id == 'B';
    plain_if(!named_rgb && (adobe_transform_ < 0 || adobe_transform_ == 1));
    const bool is_rgb = !has_jfif_ && (adobe_transform_ < 0 ? named_rgb : adobe_transform_ == 0);
    return is_rgb ? Colour::kRgb : Colour::kYCbCr;
  }

  bool read_scan(Bytes body) {
    const int count = body.size ? body[0] : 0;
    if (!count || count > frame_.components || body.size != 4 + 2 * count) return false;
    if (frame_.scans.size() == kMaxScans) return false;
    if (frame_.scans.empty()) frame_.colour = settle_colour();
    plain_if(count == frame_.components);

    Scan& scan = frame_.scans.emplace_back();
    scan.components = count;
    const Bytes selection = body.from(1 + 2 * count);
    const int bit_before = selection[2] >> 4;
    const Band band = scan.band = {selection[0], selection[1], selection[2] & 15, bit_before > 0};
    for (int c = 0; c < count; ++c) {
      if (!add_component(scan, c, body[1 + 2 * c], body[2 + 2 * c])) return false;
    }
    if (frame_.is_progressive) {
      if ((band.refines && bit_before != band.low_bit + 1) || !progression_.add(scan)) return false;
    } else {
      if (band.first != 0 || band.last != 63 || selection[2] != 0) return false;
      if (count == 4 && !two_share_their_tables(scan)) return false;
      scanned_ += count;
    }
    return count_mcus(scan) && find_data(scan);
  }

  bool add_component(Scan& scan, int c, int id, int selectors) {
    int& place = scan.component[c] = c ? scan.component[c - 1] + 1 : 0;
    while (place < frame_.components && frame_.component[place].id != id) ++place;
    if (place == frame_.components) return false;
    Component& one = frame_.component[place];
    if (one.quantiser_slot > 3 || (one.quantiser && !frame_.is_progressive)) return false;
    // A component keeps the quantiser that it has at its first scan.
    if (!one.quantiser) one.quantiser = quantisers_[one.quantiser_slot];
    for (int is_ac : {0, 1}) {
      if (is_ac ? scan.band.last == 0 : scan.band.first > 0 || scan.band.refines) continue;
      const int slot = is_ac ? selectors & 15 : selectors >> 4;
      if (slot > 3 || !tables_[slot][is_ac].counts) return false;
      if (frame_.is_progressive && !defined_[slot][is_ac]) return false;
      scan.tables[c][is_ac] = tables_[slot][is_ac];
      plain_if(defined_[slot][is_ac] && slot == (c > 0));
    }
    scan.across[c] = scan.components > 1 ? one.across : 1;
    scan.down[c] = scan.components > 1 ? one.down : 1;
    return one.quantiser;
  }

  // The sequential decoder has shared memory for three pairs of tables.
  static bool two_share_their_tables(const Scan& scan) {
    for (int c = 1; c < scan.components; ++c) {
      for (int other = 0; other < c; ++other) {
        const HuffmanTable *own = scan.tables[c], *theirs = scan.tables[other];
        if (own[0].counts == theirs[0].counts && own[1].counts == theirs[1].counts) return true;
      }
    }
    return false;
  }

  bool count_mcus(Scan& scan) const {
    const Component& one = frame_.component[scan.component[0]];
    const int width = 8 * scan.across[0] * frame_.most_across / one.across;
    const int height = 8 * scan.down[0] * frame_.most_down / one.down;
    scan.mcus_across = divided_up(frame_.width, width);
    scan.mcus = scan.mcus_across * divided_up(frame_.height, height);
    scan.interval = restart_interval_ ? std::min(restart_interval_, scan.mcus) : scan.mcus;
    int blocks = 0;
    for (int c = 0; c < scan.components; ++c) blocks += scan.across[c] * scan.down[c];
    return blocks <= kMaxBlocksAnMcu;
  }

  bool find_data(Scan& scan) {
    scan.data = bytes_.from(at_);
    if (exact_ && has_all_scans() && frame_.scans.size() == 1 && scan.intervals() == 1) {
      scan.data.size -= 2;
      while (scan.data.size > 0 && scan.data[scan.data.size - 1] == 0xFF) --scan.data.size;
    } else {
      Intervals intervals(scan.data);
      for (int left = scan.intervals(); left > 0; --left) {
        if (!intervals.advance()) return false;
      }
      if (intervals.end() == scan.data.size) return false;
      plain_if(!intervals.has_fill_bytes());
      scan.data.size = intervals.end();
    }
    at_ += scan.data.size;
    return has_room_for_its_blocks(scan);
  }

  const Bytes bytes_;
  Frame& frame_;
  const bool exact_;
  int64_t at_ = 0;
  int scanned_ = 0;  // components of a sequential file
  Progression progression_;
  const uint8_t* quantisers_[4] = {};
  HuffmanTable tables_[4][2] = {};  // [slot][DC or AC]
  bool defined_[4][2] = {};         // by the file
  int restart_interval_ = 0;
  int adobe_transform_ = -1;
  bool has_jfif_ = false;
};

}  // namespace

bool parse_frame(Bytes bytes, Frame& frame, bool bytes_are_exact) {
  return Parser(bytes, frame, bytes_are_exact).run();
}

}  // namespace td

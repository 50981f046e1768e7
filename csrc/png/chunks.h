// Reading a PNG's chunks on the host, with the checks that Pillow makes of them.
#pragma once

#include <vector>

#include "common/bytes.h"
#include "torchdali.h"

namespace td::png {

// Pillow refuses a file in which a compressed text or colour profile inflates to this size.
constexpr int kNoteLimit = 1 << 20;

struct File {
  int width = 0, height = 0;
  int depth = 0;  // of a sample, in bits
  int channels = 0;
  bool has_palette = false, is_interlaced = false;
  bool may_have_orientation = false;
  Bytes palette{};
  std::vector<Bytes> data;   // the pieces of the image's zlib stream
  std::vector<Bytes> notes;  // whole zlib streams, which are long enough to reach kNoteLimit
  int64_t data_size = 0;
};

// The rows that are filtered together: the whole image, or one of Adam7's seven parts.
struct SubImage {
  int rows, row_bytes;  // without the byte that names a row's filter; no rows if it is empty

  int64_t filtered_size() const { return int64_t{rows} * (row_bytes + 1); }
};

uint32_t crc_of(Bytes bytes);

std::vector<SubImage> sub_images(const File& file);

// False for a file that is left to Pillow: one that is damaged, animated or out of the ordinary.
bool parse(Bytes bytes, File& file);

// Sets `file`'s layout and all that its header tells, for bytes with a PNG's signature.
void inspect(Bytes bytes, TdFile& file);

}  // namespace td::png

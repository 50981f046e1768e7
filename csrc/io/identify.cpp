#include "io/identify.h"

#include "jpeg/header.h"
#include "png/chunks.h"

namespace td {

void identify(const uint8_t* data, int64_t size, TdFile& file) {
  const Bytes bytes{data, size};
  const bool is_png = bytes.starts_with("\x89PNG\r\n\x1A\n", 8);
  file.format = is_png ? TD_FORMAT_PNG : TD_FORMAT_JPEG;
  is_png ? png::inspect(bytes, file) : inspect(data, size, file);
}

}  // namespace td

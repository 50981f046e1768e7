#pragma once

#include <cstdint>
#include <cstring>

namespace td {

// A view. Its users check `size` before they read.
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

}  // namespace td

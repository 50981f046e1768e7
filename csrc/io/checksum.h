// The checksum of the RAM cache's entries.
#pragma once

#include <cstdint>

namespace td {

// CRC-32C, by the CPU's instruction for it.
uint32_t crc32c(const uint8_t* data, int64_t size);

}  // namespace td

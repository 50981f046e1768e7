#include "io/checksum.h"

#include <cstring>

#if defined(__aarch64__)
#include <arm_acle.h>
#define TD_HAS_CRC __attribute__((target("+crc")))
#define TD_CRC_OF_WORD __crc32cd
#define TD_CRC_OF_BYTE __crc32cb
#else
#include <nmmintrin.h>
#define TD_HAS_CRC __attribute__((target("sse4.2")))
#define TD_CRC_OF_WORD _mm_crc32_u64
#define TD_CRC_OF_BYTE _mm_crc32_u8
#endif

namespace td {
namespace {

constexpr int64_t kStretch = 4096;

// Polynomials have their constant term in the highest bit.
constexpr uint32_t times_x(uint32_t value) { return value >> 1 ^ (value & 1) * 0x82F63B78; }

constexpr uint32_t kPastStretch = [] {
  uint32_t power = 1u << 31;
  for (int bit = 0; bit < 8 * kStretch; ++bit) power = times_x(power);
  return power;
}();

// What a remainder becomes after a stretch of zeros.
uint32_t past_stretch(uint32_t crc) {
  uint32_t product = 0;
  for (int bit = 31; bit >= 0; --bit, crc = times_x(crc))
    product ^= (kPastStretch >> bit & 1) * crc;
  return product;
}

uint64_t word_at(const uint8_t* data) {
  uint64_t word;
  std::memcpy(&word, data, sizeof word);
  return word;
}

}  // namespace

TD_HAS_CRC uint32_t crc32c(const uint8_t* data, int64_t size) {
  uint64_t crc = ~0u;
  // The instruction takes three cycles, and one can start in each, so three stretches go at once.
  for (; size >= 3 * kStretch; data += 3 * kStretch, size -= 3 * kStretch) {
    uint64_t second = 0, third = 0;
    for (int64_t at = 0; at < kStretch; at += 8) {
      crc = TD_CRC_OF_WORD(crc, word_at(data + at));
      second = TD_CRC_OF_WORD(second, word_at(data + kStretch + at));
      third = TD_CRC_OF_WORD(third, word_at(data + 2 * kStretch + at));
    }
    crc = past_stretch(past_stretch(crc) ^ second) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) crc = TD_CRC_OF_WORD(crc, word_at(data));
  for (; size > 0; ++data, --size) crc = TD_CRC_OF_BYTE(crc, *data);
  return ~crc;
}

}  // namespace td

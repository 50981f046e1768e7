// Pixel values: their rounding, and the program that runs on each.
#pragma once

#include <cmath>
#include <cstring>

#include "portable.h"
#include "torchdali.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace td {

template <class T>
struct Pixel {
  T c[3];
};

TD_INLINE uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// torch's cast to uint8 truncates and wraps.
TD_INLINE float wrapped_to_byte(float value) {
  return static_cast<float>(static_cast<int64_t>(value) & 255);
}

TD_INLINE float round_to_bfloat16(float value) {
  uint32_t bits = bits_of(value);
  bits = value != value ? 0x7FC00000u : (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000u;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

TD_INLINE float round_to_float16(float value) {
#ifdef __CUDA_ARCH__
  return __half2float(__float2half_rn(value));
#else
  if (!(fabsf(value) < 65520.0f)) return value * INFINITY;
  const float unit = ldexpf(1.0f, ilogbf(fmaxf(fabsf(value), 0x1p-14f)) - 10);
  return rintf(value / unit) * unit;
#endif
}

// `value` is one that float16 holds exactly.
TD_INLINE uint16_t float16_bits(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  // The scaling moves float16's exponent range, subnormals included, to the foot of float32's.
  const uint32_t magnitude = std::isfinite(value) ? bits_of(fabsf(value) * 0x1p-112f) >> 13
                                                  : value != value ? 0x7E00 : 0x7C00;
  return static_cast<uint16_t>((bits_of(value) >> 16 & 0x8000) | magnitude);
#endif
}

// Calls `use` with the function that gives a value's bits in that dtype, which holds it exactly.
template <class Use>
TD_INLINE void with_conversion(int dtype, Use use) {
  switch (dtype) {
    case TD_UINT8: use([](float value) { return static_cast<uint8_t>(value); }); break;
    case TD_FLOAT32: use([](float value) { return value; }); break;
    case TD_FLOAT16: use([](float value) { return float16_bits(value); }); break;
    default: use([](float value) { return static_cast<uint16_t>(bits_of(value) >> 16); });
  }
}

// Runs instructions [begin, end) on N pixels.
template <int N>
TD_INLINE void run(const TdPass& pass, int begin, int end, Pixel<float> (&pixels)[N]) {
#define TD_EACH(expression)                 \
  TD_UNROLL for (int i = 0; i < N; ++i) {   \
    TD_UNROLL for (int c = 0; c < 3; ++c) { \
      float& v = pixels[i].c[c];            \
      v = (expression);                     \
    }                                       \
  }
  for (int at = begin; at < end; ++at) {
    const TdInstruction& instruction = pass.program[at];
    const float operand[3] = {static_cast<float>(instruction.operand[0]),
                              static_cast<float>(instruction.operand[1]),
                              static_cast<float>(instruction.operand[2])};
    switch (instruction.code) {
      case TD_SUBTRACT: TD_EACH(v - operand[c]) break;
      case TD_DIVIDE: TD_EACH(v / operand[c]) break;
      case TD_MULTIPLY: TD_EACH(v * operand[c]) break;
      default: TD_EACH(rintf(fminf(fmaxf(v, 0.0f), 255.0f))) break;
    }
    switch (instruction.dtype) {
      case TD_UINT8: TD_EACH(wrapped_to_byte(v)) break;
      case TD_FLOAT16: TD_EACH(round_to_float16(v)) break;
      case TD_BFLOAT16: TD_EACH(round_to_bfloat16(v)) break;
      default: break;
    }
  }
#undef TD_EACH
}

}  // namespace td

// Reading a pixel: through padding, and from subsampled YCbCr as libjpeg-turbo converts it.
#pragma once

#include <type_traits>

#include "augment/value.h"

namespace td {

// The source position that position `p` reads, or -1 for constant padding.
TD_INLINE int locate(const TdAxis& axis, int border, int p) {
  const int extent = static_cast<int>(axis.extent);
  int q = static_cast<int>(axis.offset) + static_cast<int>(axis.step) * p;
  if (q < 0 || q >= extent) {
    if (border == TD_CONSTANT) return -1;
    if (border == TD_EDGE || extent == 1) {
      q = clamp(q, 0, extent - 1);
    } else {
      const int repeats_edge = border == TD_SYMMETRIC;
      const int period = 2 * (extent - 1 + repeats_edge);
      q = (q % period + period) % period;
      if (q >= extent) q = period - repeats_edge - q;
    }
  }
  return static_cast<int>(axis.base) + q;
}

template <class T>
TD_INLINE T load(int64_t address) {
#ifdef __CUDA_ARCH__
  return __ldg(reinterpret_cast<const T*>(address));
#else
  return *reinterpret_cast<const T*>(address);
#endif
}

// Triangle upsampling: 3/4 of the nearer sample and 1/4 of the farther, on each halved axis. The
// rounding bias alternates between neighbours.
TD_INLINE int chroma_at(const TdSource& source, int64_t plane, int x, int y) {
  const int half_x = static_cast<int>(source.chroma_shift_x);
  const int half_y = static_cast<int>(source.chroma_shift_y);
  const int width = static_cast<int>(source.chroma_width);
  const int stride = static_cast<int>(source.chroma_row_stride);
  const auto sample = [&](int i, int j) -> int { return load<uint8_t>(plane + (j * stride + i)); };
  const int i = x >> half_x, j = y >> half_y, odd_x = x & 1, odd_y = y & 1;
  const int nearest = sample(i, j);
  // libjpeg-turbo replicates rows of one or two samples.
  if (half_x ? width <= 2 : !half_y) return nearest;
  const int far_i = clamp(i - 1 + 2 * odd_x, 0, width - 1);
  const int far_j = clamp(j - 1 + 2 * odd_y, 0, static_cast<int>(source.chroma_height) - 1);
  if (!half_y) return (3 * nearest + sample(far_i, j) + 1 + odd_x) >> 2;
  const int column = 3 * nearest + sample(i, far_j);
  if (!half_x) return (column + 1 + odd_y) >> 2;
  return (3 * column + 3 * sample(far_i, j) + sample(far_i, far_j) + 8 - odd_x) >> 4;
}

// `offset` is that of (x, y) in each plane that has the full resolution.
template <class T, int Format>
TD_INLINE Pixel<T> fetch(const TdSource& source, int64_t offset, int x, int y) {
  Pixel<T> pixel;
  if constexpr (Format == TD_FROM_YCBCR) {
    const int luma = load<uint8_t>(source.plane[0] + offset);
    const int cb = chroma_at(source, source.plane[1], x, y) - 128;
    const int cr = chroma_at(source, source.plane[2], x, y) - 128;
    // JFIF's matrix, in 16 fractional bits.
    pixel.c[0] = static_cast<T>(clamp(luma + ((91881 * cr + 32768) >> 16), 0, 255));
    pixel.c[1] = static_cast<T>(clamp(luma + ((32768 - 22554 * cb - 46802 * cr) >> 16), 0, 255));
    pixel.c[2] = static_cast<T>(clamp(luma + ((116130 * cb + 32768) >> 16), 0, 255));
  } else {
    using Stored = std::conditional_t<Format == TD_FROM_FLOATS, float, uint8_t>;
    TD_UNROLL for (int c = 0; c < 3; ++c)
      pixel.c[c] = static_cast<T>(load<Stored>(source.plane[c] + offset));
  }
  return pixel;
}

}  // namespace td

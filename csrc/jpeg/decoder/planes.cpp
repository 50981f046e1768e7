#include "jpeg/decoder/planes.h"

#include <algorithm>
#include <utility>

#include "common/table.h"

namespace td {
namespace {

// Whether the augmentation kernel can read the planes as they are coded.
bool is_direct(const Frame& frame) {
  if (frame.components != 3) return frame.components == 1;
  const Component* one = frame.component;
  const int most = frame.colour == Colour::kRgb ? 1 : 2;
  return one[0].across == frame.most_across && one[0].down == frame.most_down &&
         one[1].across == one[2].across && one[1].down == one[2].down &&
         one[0].across <= most * one[1].across && one[0].down <= most * one[1].down;
}

Window with_neighbours(const Window& wanted, const Frame& frame) {
  const auto inside = [](int value, int size) { return std::clamp(value, 0, size); };
  const int x = frame.most_across > 1 ? 2 : 0, y = frame.most_down > 1 ? 2 : 0;
  const int left = inside(wanted.left - x, frame.width - 1);
  const int top = inside(wanted.top - y, frame.height - 1);
  return {left, top, std::max(left + 1, inside(wanted.right + x, frame.width)),
          std::max(top + 1, inside(wanted.bottom + y, frame.height))};
}

void describe(const Frame& frame, const Component& one, Plane& plane) {
  const Bytes values{one.quantiser + 1, 128};
  for (int i = 0; i < 64; ++i)
    plane.quantiser[i] = one.quantiser[0] >> 4 ? values.word(2 * i) : values[i];
  plane.ratio_x = frame.most_across / one.across;
  plane.ratio_y = frame.most_down / one.down;
  plane.width = divided_up(frame.width, plane.ratio_x);
  plane.height = divided_up(frame.height, plane.ratio_y);
}

}  // namespace

Placement PlanePlanner::place(const Frame& frame, const Window& wanted, int64_t& pixels_size) {
  const auto take = [&](int width, int height) {
    return std::exchange(pixels_size, pixels_size + int64_t{pitch_for(width)} * pitch_for(height));
  };
  const bool direct = is_direct(frame);
  const int pitch = pitch_for(frame.width);
  Placement placed{};
  placed.pixels = with_neighbours(wanted, frame);
  int64_t read[kMaxComponents] = {};
  for (int c = 0; c < frame.components; ++c) {
    Plane& plane = placed.planes[c];
    describe(frame, frame.component[c], plane);
    read[c] = plane.samples = take(plane.width, plane.height);
    if (direct || plane.ratio_x * plane.ratio_y == 1) continue;
    read[c] = take(frame.width, frame.height);
    expansions_.push_back({plane, read[c], pitch, placed.pixels});
  }
  if (frame.components == 4) {
    const bool is_ycck = frame.colour == Colour::kYcck;
    inks_.push_back({{read[0], read[1], read[2], read[3]}, pitch, is_ycck, placed.pixels});
  }

  TdPlanes& source = placed.source;
  for (int c = 0; c < 3; ++c) source.plane[c] = read[frame.components == 1 ? 0 : c];
  source.row_stride = pitch;
  source.column_stride = 1;
  source.format = frame.colour == Colour::kYCbCr ? TD_FROM_YCBCR : TD_FROM_BYTES;
  if (source.format != TD_FROM_YCBCR) return placed;
  const Plane& chroma = placed.planes[1];
  source.chroma_shift_x = direct && chroma.ratio_x == 2;
  source.chroma_shift_y = direct && chroma.ratio_y == 2;
  source.chroma_width = direct ? chroma.width : frame.width;
  source.chroma_height = direct ? chroma.height : frame.height;
  source.chroma_row_stride = pitch_for(static_cast<int>(source.chroma_width));
  return placed;
}

FinishingPlan PlanePlanner::append_tasks(int64_t pixels_size, std::vector<uint8_t>& table) {
  while (!expansions_.empty() && expansions_.back().target >= pixels_size) expansions_.pop_back();
  while (!inks_.empty() && inks_.back().plane[0] >= pixels_size) inks_.pop_back();
  return {static_cast<int64_t>(expansions_.size()), append_to(table, expansions_),
          static_cast<int64_t>(inks_.size()), append_to(table, inks_)};
}

}  // namespace td

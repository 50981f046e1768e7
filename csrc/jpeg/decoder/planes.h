// Where a JPEG's samples go, for the sequential decoder and the progressive one alike.
//
// The augmentation kernel reads the usual layouts as they are coded. The others get tasks for the
// kernels of finishing.h, which leave three planes of the image's size.
#pragma once

#include <vector>

#include "common/portable.h"
#include "common/window.h"
#include "jpeg/frame.h"
#include "torchdali.h"

namespace td {

TD_INLINE int pitch_for(int width) { return (width + 7) & ~7; }

// One component's samples. This and the tasks have offsets into the decoder's pixels.
struct alignas(16) Plane {
  uint16_t quantiser[64];  // in zigzag order
  int64_t samples;
  int width, height;     // of the samples; rows are a multiple of 8 apart
  int ratio_x, ratio_y;  // pixels to a sample
  int across, down;      // blocks in an MCU of a sequential scan
  int first;             // of those, among the MCU's
};

// A plane to upsample.
struct Expansion {
  Plane plane;
  int64_t target;
  int pitch;
  Window pixels;
};

// The four planes of a CMYK or YCCK picture, whose first three are to become RGB.
struct Inks {
  int64_t plane[4];
  int pitch, is_ycck;
  Window pixels;
};

// How many tasks there are, and their offsets into the table.
struct FinishingPlan {
  int64_t expansions, expansions_at, inks, inks_at;
};

struct Placement {
  Plane planes[kMaxComponents];
  Window pixels;    // the wanted ones, and the neighbours that upsampling mixes in
  TdPlanes source;  // how to read the result, with offsets in place of addresses
};

class PlanePlanner {
 public:
  // Gives a picture's planes the memory from `pixels_size` on, and raises that.
  Placement place(const Frame& frame, const Window& wanted, int64_t& pixels_size);

  // Leaves out the tasks of a picture that lies past `pixels_size`.
  FinishingPlan append_tasks(int64_t pixels_size, std::vector<uint8_t>& table);

 private:
  std::vector<Expansion> expansions_;
  std::vector<Inks> inks_;
};

}  // namespace td

// A scan's markers, and the damage that shows at a small part of the cost of decoding it.
#pragma once

#include "jpeg/frame.h"

namespace td {

// Steps through the stretches of entropy-coded data between restart markers.
class Intervals {
 public:
  explicit Intervals(Bytes data) : data_(data) {}

  // Moves to the first interval, or the next. False if the restart marker that is due is not there.
  bool advance();
  int64_t begin() const { return begin_; }
  int64_t end() const { return end_; }
  bool has_fill_bytes() const { return has_fill_bytes_; }

 private:
  Bytes data_;
  int64_t begin_ = 0, end_ = 0;
  int passed_ = 0;
  bool has_fill_bytes_ = false;
};

bool has_room_for_its_blocks(const Scan& scan);

// Following the codes is most of the cost of a CPU decode. So this does it for the first restart
// interval alone, which is the whole of a scan without restarts, and only where that is short.
bool starts_with_damage(const Scan& scan);

}  // namespace td

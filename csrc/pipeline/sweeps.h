// Cutting an image's colour changes, filters and warps into sweeps of the effects kernel.
#pragma once

#include "pipeline/image_plan.h"

namespace td {

// A sweep ends where the next instruction needs other pixels, or statistics of the whole image.
class SweptRows {
 public:
  SweptRows(ImagePlan& plan, const Picture& source) : plan_(plan) { start(source, 0); }

  // Any row but one of geometry.
  void add(const TdRow& row);

  // The first writes to that target, and the second to scratch memory.
  void finish(const Target& target);
  Picture finish();

  int height() const { return open_.height; }
  int width() const { return open_.width; }

 private:
  void add_erasing(TdRow row);
  void add_gaussian(const TdRow& like, int axis, double sigma, double radius, double second_radius);
  void add_box(const TdRow& like, int axis, double radius);
  void add_displacement(const TdRow& row);
  effects::Operand operand_of(const TdRow& row);
  void instruct(const TdRow& row);
  void keep(int number);
  void cut(bool measures);
  void start(Picture source, int64_t known);
  void queue();

  ImagePlan& plan_;
  effects::Sweep open_{};
  bool of_floats_ = false;  // its result so far
};

}  // namespace td

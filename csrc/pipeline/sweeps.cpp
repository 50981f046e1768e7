#include "pipeline/sweeps.h"

#include <algorithm>
#include <initializer_list>

#include "augment/effects/filters.h"
#include "augment/effects/warp.h"

namespace td {
namespace {

using effects::Instruction;

// A row in the same style, for one of the kernel's own instructions.
TdRow variant(TdRow row, int code, std::initializer_list<double> values) {
  row.code = code;
  std::copy(values.begin(), values.end(), row.value);
  return row;
}

TdRow on_floats(TdRow row) {
  row.dtype = TD_FLOAT32;
  return row;
}

Instruction instruction_for(const TdRow& row, int width, int height) {
  Instruction by{};
  by.code = code_of(row);
  by.arithmetic = static_cast<int>(row.arithmetic);
  by.dtype = static_cast<int>(row.dtype);
  by.channels = static_cast<int>(row.channels);
  // The two kinds of nearest differ only in a resize.
  by.filter = row.interpolation < double{TD_BILINEAR} ? 0 : static_cast<int>(row.interpolation);
  std::copy_n(row.fill, 3, by.fill);
  std::copy_n(row.value, 10, by.value);
  std::copy_n(row.value, 8, by.exact);
  if (by.code != TD_MATRIX) by.value[9] = static_cast<float>(1 - row.value[0]);  // for a blend
  if (by.code == kBoxBlur) effects::derive_box(by);
  if (by.code == TD_AFFINE) effects::derive_steps(by, width, height);
  if (by.code == TD_QUAD) effects::derive_quad(by, width, height);
  return by;
}

const TdOperand& header_of(const TdRow& row, const TdBlock& operands) {
  const double room = operands.size - row.operand - sizeof(TdOperand);
  require(row.operand >= 0 && room >= 0 && std::fmod(row.operand, 8) == 0, "it has no operand");
  const auto& own =
      *reinterpret_cast<const TdOperand*>(operands.address + static_cast<int64_t>(row.operand));
  const double bytes = (own.of_floats ? 4.0 : 1.0) * own.channels * own.height * own.width;
  require(bytes >= 0 && bytes <= std::fmin(room, INT32_MAX), "its operand is cut off");
  return own;
}

}  // namespace

void SweptRows::add(const TdRow& row) {
  const double* value = row.value;
  switch (code_of(row)) {
    case TD_KEEP: return keep(value[0] != 0);
    case TD_RECALL:
      require(plan_.rooms.kept[value[0] != 0].address, "no such image is kept");
      return start(plan_.rooms.kept[value[0] != 0], 0);
    case TD_MIX:
    case TD_BLEND:
    case TD_MERGE: {
      const Picture& kept = plan_.rooms.kept[code_of(row) == TD_MIX || value[1] != 0];
      require(kept.height == height() && kept.width == width(), "no image of its size is kept");
      return instruct(row);
    }
    case TD_CHANNEL: return instruct(variant(row, TD_PERMUTE, {value[0], value[0], value[0]}));
    case TD_ERASE:
    case TD_ERASE_NOISE: return add_erasing(row);
    case TD_NOISE: {
      const double frame = static_cast<double>(plan_.frame);
      return instruct(variant(row, TD_NOISE, {value[0], frame, value[1], value[2], value[3]}));
    }
    case TD_GAUSSIAN_BLUR:
      for (int axis : {0, 1}) {
        // Past six sigmas a tap weighs less than float32 can add.
        const double radius = std::min(value[1 + axis], std::ceil(6 * value[0]));
        add_gaussian(axis ? row : on_floats(row), axis, value[0], radius, radius);
      }
      return;
    case TD_PILLOW_BLUR:
      for (int axis : {0, 0, 0, 1, 1, 1})
        add_box(row, axis, effects::box_radius_for(static_cast<float>(value[axis])));
      return;
    case TD_BOX_BLUR:
      for (int axis : {0, 1}) add_box(row, axis, value[axis]);
      return;
    case TD_REDUCE:
      require(value[0] >= 1 && value[1] >= 1 && value[0] * value[1] <= 1 << 23 &&
                  row.width == std::ceil(width() / value[0]) &&
                  row.height == std::ceil(height() / value[1]),
              "its factors give another size");
      return instruct(row);
    case TD_ELASTIC:
    case TD_JITTER:
    case TD_WATER:
    case TD_SPHERE: return add_displacement(row);
    default: return instruct(row);
  }
}

void SweptRows::add_erasing(TdRow row) {
  const double frame = static_cast<double>(plan_.frame);
  if (code_of(row) == TD_ERASE_NOISE) row.value[4] += row.value[6] * frame;
  if (row.value[7] && row.value[7] != frame + 1) {
    if (open_.begin < open_.end) return;
    row.value[2] = 0;  // an empty box, so that all frames of a clip need the same memory
  }
  instruct(row);
}

void SweptRows::add_gaussian(const TdRow& like, int axis, double sigma, double radius,
                             double second_radius) {
  require(std::max(radius, second_radius) < (axis ? height() : width()), "a blur is too wide");
  instruct(variant(like, kGaussian, {static_cast<double>(axis), sigma, radius, second_radius}));
}

void SweptRows::add_box(const TdRow& like, int axis, double radius) {
  require(radius >= 0 && radius < 1 << 23, "a blur is too wide");
  if (radius) instruct(variant(like, kBoxBlur, {static_cast<double>(axis), radius}));
}

// The image is put aside while a field of displacements is made in its place.
void SweptRows::add_displacement(const TdRow& row) {
  keep(0);
  const int code = code_of(row);
  static_assert(kSphereField - kRandomField == TD_SPHERE - TD_ELASTIC);
  TdRow field = on_floats(row);
  field.code = kRandomField + code - TD_ELASTIC;
  instruct(field);
  if (code != TD_ELASTIC) return instruct(variant(row, kDisplace, {1, 1}));
  // torchvision blurs each channel of the field with both sigmas, in a square of its own.
  const auto radius = [&](int axis) { return static_cast<int>(8 * row.value[1 + axis] + 1) / 2; };
  for (int axis : {0, 1}) {
    const double sigma = row.value[1 + axis];
    if (sigma) add_gaussian(field, axis, sigma, radius(0), radius(1));
  }
  instruct(variant(row, kDisplace, {row.value[3], row.value[4]}));
}

effects::Operand SweptRows::operand_of(const TdRow& row) {
  const int code = code_of(row);
  if (row.operand < 0 && code != TD_LOOKUP && code != TD_CONVOLVE) return {-1, 0, 0, 0, 0};
  const TdOperand& own = header_of(row, plan_.operands);
  const auto broadcasts = [&](double rows, double columns) {
    return (own.height == 1 || own.height == rows) && (own.width == 1 || own.width == columns);
  };
  const bool is_kernel = own.height == own.width && (own.width == 3 || own.width == 5);
  const bool fits = code == TD_LOOKUP     ? broadcasts(1, 256)
                    : code == TD_CONVOLVE ? is_kernel
                    : code == TD_ERASE    ? broadcasts(row.value[2], row.value[3])
                                          : broadcasts(height(), width());
  require(fits && (own.channels == 1 || own.channels == 3), "its operand has another shape");
  const auto stride = [](int64_t length, int64_t step) {
    return length == 1 ? 0 : static_cast<int>(step);
  };
  const int64_t plane = own.height * own.width;
  const int64_t bytes = own.channels * plane * (own.of_floats ? 4 : 1);
  return {plan_.schedule ? plan_.schedule->add_operand(&own + 1, bytes) : 0, own.of_floats != 0,
          stride(own.channels, plane), stride(own.height, own.width), stride(own.width, 1)};
}

void SweptRows::instruct(const TdRow& row) {
  const int code = code_of(row);
  const bool measures = effects::needs_statistics(code);
  if (measures || effects::reads_others(code)) cut(measures);
  if (row.height && code >= TD_REDUCE && code <= TD_QUAD) {
    open_.height = side(row.height);
    open_.width = side(row.width);
  }
  const effects::Operand operand = operand_of(row);
  if (plan_.schedule) {
    plan_.schedule->instructions.push_back(instruction_for(row, width(), height()));
    plan_.schedule->instructions.back().operand = operand;
  }
  ++open_.end;
  of_floats_ = row.dtype != double{TD_UINT8};
}

void SweptRows::keep(int number) {
  cut(false);
  plan_.rooms.kept[number] = open_.source;
}

// Ends the open sweep, unless it has nothing to do.
void SweptRows::cut(bool measures) {
  const bool writes = open_.begin < open_.end;
  if (!writes && !measures) return;
  Picture result = open_.source;
  if (writes) {
    result = plan_.rooms.take(height(), width(), of_floats_, open_.source.address);
    open_.target = target_of(result);
  }
  if (measures) {
    open_.measured = plan_.statistics;
    plan_.statistics += sizeof(effects::Statistics);
  }
  queue();
  start(result, open_.measured);
}

void SweptRows::start(Picture source, int64_t known) {
  open_ = {};
  open_.source = source;
  open_.height = source.height;
  open_.width = source.width;
  open_.begin = open_.end =
      plan_.schedule ? static_cast<int>(plan_.schedule->instructions.size()) : 0;
  open_.known = known;
}

void SweptRows::queue() {
  std::copy_n(plan_.rooms.kept, 2, open_.kept);
  if (plan_.schedule) plan_.schedule->add(plan_.steps, open_);
  ++plan_.steps;
}

void SweptRows::finish(const Target& target) {
  open_.target = target;
  queue();
}

Picture SweptRows::finish() {
  cut(false);
  return open_.source;
}

}  // namespace td

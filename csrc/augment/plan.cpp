// From a batch's drawn parameters to the kernel's items.
#include <utility>

#include "augment/pass.h"
#include "augment/window.h"

static_assert(sizeof(TdPass::program) == TD_MAX_INSTRUCTIONS * sizeof(TdInstruction));

namespace td {
namespace {

// A window on one axis.
struct Axis : TdAxis {
  int64_t length;

  explicit Axis(int64_t size) : TdAxis{0, 1, size, 0}, length(size) {}

  int64_t last() const { return offset + step * (length - 1); }

  void crop(int64_t start, int64_t size) {
    offset += step * start;
    length = size;
  }

  void flip() {
    offset = last();
    step = -step;
  }

  // The window so far becomes all there is, so it must not hold padding yet.
  void pad(int64_t before, int64_t after) {
    base = std::min(offset, last());
    extent = length;
    offset -= base + step * before;
    length += before + after;
  }
};

struct View {
  Axis y, x;

  View(int64_t height, int64_t width) : y(height), x(width) {}
};

// Reads through `from`, and makes the filtered axis into its window of `to`.
TdItem item_for(const View& from, bool vertical, const View& to, int64_t filter) {
  const Axis &before = vertical ? from.y : from.x, &after = vertical ? to.y : to.x;
  TdItem item{};
  item.y = from.y;
  item.x = from.x;
  item.filter = filter;
  item.vertical = vertical;
  item.in_size = before.length;
  item.out_size = after.extent;
  item.first = after.offset;
  item.step = after.step;
  item.height = vertical ? after.length : from.y.length;
  item.width = vertical ? from.x.length : after.length;
  return item;
}

// Fills in one image's item of each pass.
void follow_moves(const TdChain& chain, int64_t row, TdWindow& window) {
  const int64_t* column = reinterpret_cast<const int64_t*>(chain.columns) + row;
  const auto next = [&] { return *std::exchange(column, column + chain.count); };
  const auto next_view = [&] {
    const int64_t height = next();
    return View(height, next());
  };
  TdItem* const first = reinterpret_cast<TdItem*>(chain.items) + row;
  TdItem* item = first;
  const bool transposed = next();
  View view = next_view(), source = view;
  bool resampled = false, vertical = false;
  int64_t filter = TD_COPY;
  for (const int64_t* move = reinterpret_cast<const int64_t*>(chain.moves);; ++move) {
    if (*move == TD_CROP || *move == TD_PAD) {
      const int64_t top = next(), left = next(), down = next(), across = next();
      const auto change = *move == TD_CROP ? &Axis::crop : &Axis::pad;
      (view.y.*change)(top, down);
      (view.x.*change)(left, across);
    } else if (*move == TD_FLIP_X || *move == TD_FLIP_Y) {
      if (next()) (*move == TD_FLIP_X ? view.x : view.y).flip();
    } else if (*move == TD_RESAMPLE) {
      source = std::exchange(view, next_view());
      resampled = true;
      vertical = next();
      filter = next();
    } else {
      const View result(view.y.length, view.x.length);
      *item = resampled ? item_for(source, vertical, view, filter)
                        : item_for(view, false, result, TD_COPY);
      TdItem* second = resampled ? item + chain.count : nullptr;
      if (second) *second = item_for({item->height, item->width}, !vertical, view, filter);
      if (item == first) {
        item->source.transposed = transposed;
        window = window_of(*item, second);
      }
      if (*move == TD_END) return;
      item += (resampled ? 2 : 1) * chain.count;
      view = result;
      resampled = false;
    }
  }
}

int64_t value_bytes(const TdPass& pass) { return pass.dtype == TD_UINT8 ? 1 : 4; }

// Of the three planes that an inner pass writes.
int64_t bytes_between(const TdPass& pass, const TdItem& item) {
  return rounded_up(3 * item.height * item.width * value_bytes(pass), 256);
}

void connect(const TdPass& pass, TdItem& item, int64_t address, TdSource& source) {
  item.target = address;
  item.channel_stride = item.height * item.width;
  item.row_stride = item.width;
  item.column_stride = 1;
  source.format = pass.dtype == TD_UINT8 ? TD_FROM_BYTES : TD_FROM_FLOATS;
  source.column_stride = value_bytes(pass);
  source.row_stride = item.width * source.column_stride;
  for (int c = 0; c < 3; ++c) source.plane[c] = address + c * item.height * source.row_stride;
}

}  // namespace
}  // namespace td

void td_augment_plan(TdChain* chain, TdWindow* windows) {
  for (int64_t row = 0; row < chain->count; ++row) td::follow_moves(*chain, row, windows[row]);
  const TdPass* passes = reinterpret_cast<const TdPass*>(chain->passes);
  TdItem* item = reinterpret_cast<TdItem*>(chain->items);
  int64_t halves[2] = {};  // the inner passes take turns in them
  for (int64_t pass = 0; pass < chain->length; ++pass) {
    int64_t blocks = 0, bytes = 0;
    for (int64_t row = 0; row < chain->count; ++row, ++item) {
      item->first_block = blocks;
      blocks += td::blocks_for(*item);
      bytes += td::bytes_between(passes[pass], *item);
    }
    if (pass + 1 < chain->length) halves[pass % 2] = std::max(halves[pass % 2], bytes);
  }
  chain->second_half = halves[0];
  chain->scratch_size = halves[0] + halves[1];
}

void td_augment_bind(const TdChain* chain, const TdSource* sources, int64_t scratch,
                     const TdTarget* targets) {
  const TdPass* passes = reinterpret_cast<const TdPass*>(chain->passes);
  TdItem* item = reinterpret_cast<TdItem*>(chain->items);
  const int64_t count = chain->count;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t transposed = item[row].source.transposed;
    item[row].source = sources[row];
    item[row].source.transposed = transposed;
  }
  for (int64_t pass = 0; pass + 1 < chain->length; ++pass) {
    int64_t address = scratch + pass % 2 * chain->second_half;
    for (int64_t row = 0; row < count; ++row, ++item) {
      td::connect(passes[pass], *item, address, item[count].source);
      address += td::bytes_between(passes[pass], *item);
    }
  }
  for (int64_t row = 0; row < count; ++row, ++item) {
    const TdTarget& target = targets[row];
    item->target = target.address;
    item->channel_stride = target.channel_stride;
    item->row_stride = target.row_stride;
    item->column_stride = target.column_stride;
  }
}

// Which pixels of an image its passes read, so that a decoder can leave out the rest.
#include <algorithm>

#include "torchdali.h"

namespace {

struct Span {
  int64_t first, last;
};

Span ordered(int64_t a, int64_t b) { return {std::min(a, b), std::max(a, b)}; }

// The input positions that any filter may read on the filtered axis.
Span tapped(const TdItem& item) {
  const int64_t length = item.vertical ? item.height : item.width;
  const Span made = ordered(item.first, item.first + item.step * (length - 1));
  const double scale = static_cast<double>(item.in_size) / item.out_size;
  const double reach = 2 * std::max(scale, 1.0) + 1;  // of the bicubic filter, which is the widest
  return {static_cast<int64_t>(std::max(made.first * scale - reach, 0.0)),
          static_cast<int64_t>(std::min((made.last + 1) * scale + reach, item.in_size - 1.0))};
}

Span in_source(const TdAxis& axis, Span read) {
  Span span = ordered(axis.offset + axis.step * read.first, axis.offset + axis.step * read.last);
  // A reflection may reach anywhere.
  if (span.first < 0 || span.last >= axis.extent) span = {0, axis.extent - 1};
  return {axis.base + span.first, axis.base + span.last};
}

}  // namespace

void td_augment_windows(const TdItem* first, const TdItem* second, int64_t count,
                        int64_t* windows) {
  for (int64_t i = 0; i < count; ++i) {
    const TdItem& item = first[i];
    const Span along = tapped(item), all_lines{0, (item.vertical ? item.width : item.height) - 1};
    const Span across = second ? tapped(second[i]) : all_lines;
    const Span x = in_source(item.x, item.vertical ? across : along);
    const Span y = in_source(item.y, item.vertical ? along : across);
    windows[i] = x.first;
    windows[count + i] = y.first;
    windows[2 * count + i] = x.last + 1;
    windows[3 * count + i] = y.last + 1;
  }
}

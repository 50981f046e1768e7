// Mutates JPEGs, and takes them through the parser and the host builds of the decoders.
//
// Usage: fuzz_decode SEED ROUNDS FILE...   Every buffer has its exact size, for the sanitizers.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "jpeg/decoder/plan.h"
#include "jpeg/header.h"
#include "jpeg/progressive/decoder.h"
#include "mutation.h"

extern "C" unsigned host_shuffle_seed;

namespace {

int64_t address(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }

void mutate(File& file) {
  // Half of the changes go to the headers, which are a small part of a file.
  const int64_t size = file.size();
  int64_t at = below(below(2) ? size : std::min<int64_t>(size, 700));
  if (below(8) == 0) {  // and some to the header of a later scan
    const uint8_t marker[] = {0xFF, 0xDA};
    const auto scan = std::search(file.begin() + at, file.end(), marker, marker + 2);
    at = std::min(scan - file.begin() + below(14), size - 1);
  }
  mutate_at(file, at);
}

bool decode_progressive(TdFile& file, td::Window window) {
  td::progressive::Decoder decoder;
  File table;
  std::vector<TdPlanes> planes;
  const td::SideNeeds needs = decoder.plan({{&file, window, 0}}, 0, table, planes);
  table.shrink_to_fit();
  File data(td::rounded_up(file.size, 16)), pixels(needs.pixels_size);
  std::copy_n(reinterpret_cast<const uint8_t*>(file.data), file.size, data.begin());
  File scratch(needs.scratch_size, below(256));
  int32_t damaged;
  host_shuffle_seed = below(4) ? 0 : generator();
  decoder.queue(nullptr, {table.data(), data.data(), scratch.data(), pixels.data(), &damaged});
  return !damaged;
}

// Whether the decoder takes it for sound.
bool decode(TdFile& file) {
  const int left = below(file.width), top = below(file.height);
  const td::Window window{left, top, left + 1 + int(below(file.width - left)),
                          top + 1 + int(below(file.height - top))};
  if (file.layout == TD_PROGRESSIVE) return decode_progressive(file, window);
  File table;
  std::vector<TdPlanes> planes;
  const td::DecodePlan plan = td::plan_decode({{&file, window}}, 0, table, planes);
  table.shrink_to_fit();
  File data(plan.data_size + td::kDataOverrun), pixels(plan.pixels_size);
  std::copy_n(reinterpret_cast<const uint8_t*>(file.data), file.size,
              data.begin() + (file.data - plan.data));
  File scratch(plan.scratch_size, below(256));
  int32_t damaged;
  td::queue_decode(nullptr, plan,
                   {table.data(), data.data(), scratch.data(), pixels.data(), &damaged});
  return !damaged;
}

File mutated(File file) {
  for (int64_t changes = 1 + below(3); changes > 0; --changes) mutate(file);
  return file;
}

Outcome outcome_of(const File& bytes) {
  TdFile file{};
  file.data = address(bytes.data());
  td::inspect(bytes.data(), bytes.size(), file);
  return file.layout == TD_OTHER ? kRefused : decode(file) ? kSound : kDamaged;
}

}  // namespace

int main(int count, char** arguments) { fuzz(count, arguments, mutated, outcome_of); }

// Mutates PNGs, and takes them through the parser and the host build of the decoder.
//
// Usage: fuzz_png SEED ROUNDS FILE...   It prints how many were refused, damaged and sound.
#include <cstdlib>

#include "png_harness.h"

namespace {

struct Chunk {
  File type, body;
};

std::vector<Chunk> chunks_of(const File& file) {
  std::vector<Chunk> chunks;
  for (auto at = file.begin() + 8; at != file.end();) {
    const int length = at[1] << 16 | at[2] << 8 | at[3];
    chunks.push_back({File(at + 4, at + 8), File(at + 8, at + 8 + length)});
    at += 12 + length;
  }
  return chunks;
}

void append_number(File& file, uint32_t number) {
  for (int shift = 24; shift >= 0; shift -= 8) file.push_back(number >> shift);
}

// Lengths and CRCs are made to fit, or else few changes would get past the parser.
File with_a_changed_chunk(const File& original) {
  std::vector<Chunk> chunks = chunks_of(original);
  const Chunk other = chunks[below(chunks.size())];
  File& body = chunks[below(chunks.size() - 1)].body;
  if (body.empty() || below(8) == 0) {
    chunks.insert(chunks.begin() + below(chunks.size()), other);
  } else {
    // The codes of a stream's first block come first.
    mutate_at(body, below(below(2) ? body.size() : std::min<size_t>(body.size(), 80)));
  }
  File file(original.begin(), original.begin() + 8);
  for (const Chunk& chunk : chunks) {
    append_number(file, chunk.body.size());
    const int64_t start = file.size();
    file.insert(file.end(), chunk.type.begin(), chunk.type.end());
    file.insert(file.end(), chunk.body.begin(), chunk.body.end());
    append_number(file, td::png::crc_of({file.data() + start, int64_t(file.size()) - start}));
  }
  return file;
}

// Whether the decoder takes it for sound. What its memory held before must not show.
bool decode(TdFile& file) {
  const int left = below(file.width), top = below(file.height);
  const td::Window window{left, top, left + 1 + int(below(file.width - left)),
                          top + 1 + int(below(file.height - top))};
  const File rgb = decoded(file, window, below(256));
  if (below(4) == 0 && rgb != decoded(file, window, below(256))) std::abort();
  return !rgb.empty();
}

File mutated(File file) {
  if (below(4)) return with_a_changed_chunk(file);
  mutate_at(file, below(file.size()));
  return file;
}

Outcome outcome_of(const File& bytes) {
  TdFile file = inspected(bytes);
  return file.layout != TD_PNG ? kRefused : decode(file) ? kSound : kDamaged;
}

}  // namespace

int main(int count, char** arguments) { fuzz(count, arguments, mutated, outcome_of); }

// Random changes to a file's bytes, for the programs that test the decoders under the sanitizers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <vector>

using File = std::vector<uint8_t>;

inline std::mt19937 generator;

inline int64_t below(int64_t limit) { return generator() % limit; }

inline File read_file(const char* path) {
  std::ifstream stream(path, std::ios::binary);
  return File(std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>());
}

inline void mutate_at(File& file, int64_t at) {
  const int64_t size = file.size(), length = 1 + below(std::min<int64_t>(size - at, 300));
  const auto start = file.begin() + at;
  switch (below(7)) {
    case 0: *start ^= 1 << below(8); break;
    case 1: *start = below(256); break;
    case 2: *start += below(2) ? 1 : -1; break;
    case 3: std::fill_n(start, length, below(2) ? 0 : below(256)); break;
    case 4: file.erase(start, start + std::min(length, size - 1)); break;
    case 5: file.insert(start, {0xFF, uint8_t(below(2) ? 0 : 0xC0 + below(32))}); break;
    default: {
      const File piece(start, start + length);
      file.insert(file.begin() + below(size), piece.begin(), piece.end());
    }
  }
}

enum Outcome { kRefused, kDamaged, kSound };

// A fuzzer's `main`, whose arguments are SEED ROUNDS FILE... It prints the count of each outcome.
inline void fuzz(int count, char** arguments, File mutated(File), Outcome outcome_of(const File&)) {
  generator.seed(std::atoi(arguments[1]));
  std::vector<File> originals;
  for (int i = 3; i < count; ++i) originals.push_back(read_file(arguments[i]));
  int counts[3] = {};
  for (int round = std::atoi(arguments[2]); round > 0; --round) {
    const File changed = mutated(originals[below(originals.size())]);
    ++counts[outcome_of(File(changed))];  // a copy has no spare capacity
  }
  std::printf("%d %d %d\n", counts[kRefused], counts[kDamaged], counts[kSound]);
}

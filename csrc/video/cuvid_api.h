// The part of the driver's NVDEC library that we call, opened at run time.
//
// No CUDA toolkit has its header, so the few declarations needed stand here.
// tests/csrc/cuvid_abi.cpp holds them against NVIDIA's.
#pragma once

#include <cstdint>

namespace td::cuvid {

constexpr int kSuccess = 0, kOutOfMemory = 2, kNotSupported = 801;
constexpr int kChroma420 = 1, kSurfaceNv12 = 0, kSurfaceP016 = 1, kPreferEngines = 4;
constexpr unsigned long kEndOfStream = 1, kEndOfPicture = 8;
constexpr int kInProgress = 1, kError = 8, kConcealed = 9;

struct Caps {
  int codec, chroma;
  unsigned depth_minus_8, unused[3];
  uint8_t supported, engines;
  uint16_t surface_formats;
  unsigned max_width, max_height, max_macroblocks;
  uint16_t min_width, min_height;
  unsigned unused_after[11];
};

template <class T>
struct Rectangle {
  T left, top, right, bottom;
};

struct CreateInfo {
  unsigned long width, height, surfaces;
  int codec, chroma;
  unsigned long flags, depth_minus_8, intra_only, max_width, max_height, unused;
  Rectangle<short> source;
  int surface_format, deinterlace;
  unsigned long target_width, target_height, output_surfaces;
  void* lock;
  Rectangle<short> target;
  unsigned long unused_after[5];
};

struct ReconfigureInfo {
  unsigned width, height, target_width, target_height, surfaces, unused[12];
  Rectangle<short> source, target;
  unsigned unused_after[11];
};

struct MapInfo {
  int progressive;
  unsigned unused[13];
  void* stream;
  unsigned unused_after[50];
};

struct Status {
  int state;
  unsigned unused[31];
  void* unused_after[8];
};

// The parser owns the next three, and they go on past what is declared.
struct Sequence {
  int codec;
  unsigned rate[2];
  uint8_t progressive, luma_depth_minus_8, chroma_depth_minus_8, surfaces;
  unsigned width, height;
  Rectangle<int> shown;
  int chroma;
};

struct Picture {
  int width, height, surface, is_field;
};

struct Shown {
  int surface;
};

struct Packet {
  unsigned long flags, size;
  const uint8_t* data;
  long long timestamp;
};

struct ParserInfo {
  int codec;
  unsigned surfaces, clock_rate, error_threshold, display_delay, unused[5];
  void* user;
  int (*on_sequence)(void*, Sequence*);
  int (*on_picture)(void*, Picture*);
  int (*on_shown)(void*, Shown*);
  void* unused_after[8];
};

// Every function returns a status. Decoders and parsers are `void*`.
#define TD_CUVID_FUNCTIONS(F)                                                 \
  F(GetDecoderCaps, Caps*)                                                    \
  F(CreateDecoder, void**, CreateInfo*)                                       \
  F(ReconfigureDecoder, void*, ReconfigureInfo*)                              \
  F(DestroyDecoder, void*)                                                    \
  F(DecodePicture, void*, Picture*)                                           \
  F(GetDecodeStatus, void*, int, Status*)                                     \
  F(MapVideoFrame64, void*, int, unsigned long long*, unsigned*, MapInfo*)    \
  F(UnmapVideoFrame64, void*, unsigned long long)                             \
  F(CreateVideoParser, void**, ParserInfo*)                                   \
  F(ParseVideoData, void*, Packet*)                                           \
  F(DestroyVideoParser, void*)

struct Api {
#define TD_DECLARE(name, ...) int (*name)(__VA_ARGS__);
  TD_CUVID_FUNCTIONS(TD_DECLARE)
#undef TD_DECLARE
};

// Throws if the driver has no such library.
const Api& api();

// Throws unless `status` is success.
void check(int status, const char* action);

}  // namespace td::cuvid

// The C interface of torchdali's native library.
//
// torchdali/native/abi.py reads the enums and structs below, so this is their only definition.
// It understands `int64_t` and `double` fields, structs and arrays of them. All are 8-byte
// aligned, so no struct has padding. Addresses travel as int64_t.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define TD_API extern "C" __attribute__((visibility("default")))

// Functions that return int give one of these; td_error() has the text, on the same thread.
enum { TD_OK = 0, TD_FAILED = 1, TD_OUT_OF_MEMORY = 2, TD_DAMAGED = 3 };
TD_API const char* td_error();

// ---------------------------------------------------------------------------------- reading

// What a file is. The first five are plain baseline JPEGs, by chroma layout.
enum {
  TD_GREY = 0,
  TD_444 = 1,
  TD_422 = 2,
  TD_440 = 3,
  TD_420 = 4,
  TD_SEQUENTIAL = 5,  // any other JPEG that our own decoder takes
  TD_OTHER = 6,       // anything else, unreadable files included: Pillow decides
  TD_NO_ROOM = 7,     // not read, because the buffer is full
};

enum { TD_MAX_FILE_BYTES = 67108864 };  // larger files are TD_OTHER, and are not read

enum { TD_PATH = -1, TD_MEMBER = -2, TD_READING = -1 };

struct TdFile {
  int64_t source;       // in: a NUL-terminated path, or the encoded bytes
  int64_t source_size;  // in: that of the bytes, or TD_PATH or TD_MEMBER
  int64_t member_offset;  // in: which part of the path's file a member is
  int64_t member_size;
  int64_t nanoseconds;  // that it took, or TD_READING
  int64_t bytes_read;
  int64_t layout;
  int64_t data;    // the copy in the buffer
  int64_t size;    // up to and including the end-of-image marker
  int64_t width;   // also for TD_OTHER if a JPEG's or PNG's header was reached, else 0
  int64_t height;
  int64_t has_app1;  // EXIF or XMP, either of which may hold an orientation
  int64_t room;      // the most bytes that its pixels take with either of the GPU's decoders
};

// `capacity` is at least TD_MAX_FILE_BYTES, so every call gets at least one file further.
// It gives 0 if it ran out of patience. The files that are still TD_READING then go on using
// `files`, their sources and the buffer.
TD_API int64_t td_read(TdFile* files, int64_t count, uint8_t* buffer, int64_t capacity,
                       int64_t threads, int64_t patience_milliseconds);

// ----------------------------------------------------------------------------------- nvJPEG

struct TdJpeg {
  int64_t data;
  int64_t size;
  int64_t planar;  // 1: Y, Cb and Cr as they are coded; 0: interleaved RGB in plane 0
  int64_t plane[3];
  int64_t pitch[3];
  int64_t decoded;  // out: 0 if nvJPEG refused the file or failed on it
};

typedef void* (*TdAllocate)(size_t size, int64_t device, void* stream);
typedef void (*TdRelease)(void* block);

TD_API int td_nvjpeg_open(const char* path);
TD_API int td_nvjpeg_create_hardware(int64_t device, void** decoder, int64_t* engines);
TD_API int td_nvjpeg_create_hybrid(int64_t device, int64_t threads, TdAllocate allocate,
                                   TdRelease release, void** decoder);
// The planes are written without waiting for `stream`, so no queued work may still use them.
// Work queued on `stream` afterwards sees the pixels. Any thread may call this.
TD_API int td_nvjpeg_decode(void* decoder, TdJpeg* images, int64_t count, void* stream);

// ------------------------------------------------------------------------------------ NVDEC

enum { TD_H264 = 4, TD_HEVC = 8, TD_VP9 = 10 };  // the driver's numbers

// Of 4:2:0 video of one codec and depth.
struct TdLimits {
  int64_t engines;  // 0 if the GPU does not decode it
  int64_t min_width;
  int64_t min_height;
  int64_t max_width;
  int64_t max_height;
  int64_t max_pixels;
};

struct TdRun {
  int64_t codec;
  int64_t depth;
  int64_t width;  // a stream of any other size or depth is refused
  int64_t height;
  int64_t parameter_sets;  // with start codes
  int64_t parameter_sets_size;
  int64_t length_bytes;  // before each unit of a packet; 0 if it is to be fed as it is
};

struct TdPacket {
  int64_t data;
  int64_t size;
  int64_t starts;  // 1: decoding starts afresh here
  int64_t frame;   // its frame's number, to check the order by; -1 if it has none
  int64_t target;  // where its frame goes, as NV12 or P016 with no gaps; 0 if it is not wanted
};

TD_API int td_nvdec_limits(int64_t device, int64_t codec, int64_t depth, TdLimits* limits);
TD_API int td_nvdec_create(int64_t device, void** session);
// Returns when the frames are written. A session serves one thread at a time.
TD_API int td_nvdec_decode(void* session, const TdRun* run, const TdPacket* packets,
                           int64_t count);

// ---------------------------------------------------------------------------------- augment

// One pass reads each image through a crop, flip and pad, filters it along one axis, runs a
// short program on each value and writes it. A resize is two passes.

enum { TD_UINT8 = 0, TD_FLOAT32 = 1, TD_FLOAT16 = 2, TD_BFLOAT16 = 3 };
enum { TD_FROM_BYTES = 0, TD_FROM_FLOATS = 1, TD_FROM_YCBCR = 2, TD_FROM_VIDEO = 3 };
enum { TD_CONSTANT = 0, TD_EDGE = 1, TD_REFLECT = 2, TD_SYMMETRIC = 3 };
enum { TD_SUBTRACT = 0, TD_DIVIDE = 1, TD_MULTIPLY = 2, TD_ROUND = 3 };
enum {
  TD_COPY = 0,
  TD_NEAREST_PILLOW = 1,
  TD_NEAREST = 2,
  TD_NEAREST_EXACT = 3,
  TD_BILINEAR = 4,
  TD_BICUBIC = 5,
  TD_BILINEAR_ANTIALIAS = 6,
  TD_BICUBIC_ANTIALIAS = 7,
};
enum { TD_MAX_INSTRUCTIONS = 12 };

// A video's matrix and range. The factors have `shift` fractional bits.
struct TdColour {
  int64_t black;
  int64_t grey;
  int64_t shift;
  int64_t luma;
  int64_t red_cr;
  int64_t green_cb;
  int64_t green_cr;
  int64_t blue_cb;
};

struct TdSource {
  int64_t format;
  int64_t plane[3];
  int64_t row_stride;  // bytes; of the luma plane where there is one
  int64_t column_stride;
  int64_t transposed;
  int64_t chroma_row_stride;
  int64_t chroma_width;
  int64_t chroma_height;
  int64_t chroma_shift_x;  // 1 where chroma has half the resolution
  int64_t chroma_shift_y;
  int64_t chroma_column_stride;  // this and the rest are for TD_FROM_VIDEO
  int64_t unused_bits;           // at the low end of a sample of two bytes
  TdColour colour;
};

// Position p reads source position base + q, for q = offset + step * p. A q outside
// [0, extent) is padding.
struct TdAxis {
  int64_t offset;
  int64_t step;
  int64_t extent;
  int64_t base;
};

struct TdItem {
  TdSource source;
  TdAxis x;
  TdAxis y;
  int64_t filter;
  int64_t vertical;  // the axis that is filtered
  int64_t in_size;   // its length before and after the resize
  int64_t out_size;
  int64_t first;  // output position i is resized position first + step * i
  int64_t step;
  int64_t width;  // of what is written
  int64_t height;
  int64_t target;
  int64_t channel_stride;  // elements
  int64_t row_stride;
  int64_t column_stride;
  int64_t first_block;
};

struct TdInstruction {
  int64_t code;
  int64_t dtype;  // the result is rounded to this, as it is after each of torch's ops
  double operand[3];
};

struct TdPass {
  int64_t fixed_point;  // Pillow's 22-bit arithmetic on bytes, else float32
  int64_t border;
  double fill[3];
  int64_t fill_at;    // the instruction at which padding joins the program
  int64_t filter_at;  // instructions before this one run ahead of the filter
  int64_t length;
  TdInstruction program[12];
  int64_t dtype;  // of what is written
  int64_t channels;
};

// What becomes of an image's geometry, and the columns that each takes, in this order.
enum {
  TD_CROP = 0,    // top, left, height, width
  TD_PAD = 1,     // top, left, bottom, right
  TD_FLIP_X = 2,  // whether
  TD_FLIP_Y = 3,
  TD_RESAMPLE = 4,    // height, width, whether the vertical pass is first, filter
  TD_NEXT_STAGE = 5,  // the moves so far are one pass, or two if they resample
  TD_END = 6,
};

// A batch's passes. All addresses are on the host.
struct TdChain {
  int64_t count;   // images
  int64_t length;  // passes
  int64_t passes;
  int64_t moves;
  int64_t columns;  // `count` values each: transposed, upright height and width, then the moves'
  int64_t items;    // room for `count` of each pass
  int64_t scratch_size;  // out: for the images between passes
  int64_t second_half;   // out: an offset into that
};

// Half-open.
struct TdWindow {
  int64_t left;
  int64_t top;
  int64_t right;
  int64_t bottom;
};

struct TdTarget {
  int64_t address;
  int64_t channel_stride;  // elements
  int64_t row_stride;
  int64_t column_stride;
};

// Makes the items, and gives what they read of each source.
TD_API void td_augment_plan(TdChain* chain, TdWindow* windows);
// Gives the items their addresses. The sources do not mix TD_FROM_VIDEO with TD_FROM_YCBCR.
TD_API void td_augment_bind(const TdChain* chain, const TdSource* sources, int64_t scratch,
                            const TdTarget* targets);
// Queues the passes. `uploaded` is a copy of the items in device memory.
TD_API int td_augment(const TdChain* chain, const TdItem* uploaded, int64_t device, void* stream);

// ---------------------------------------------------------------------------------- effects

// Each image has a program of its own. It is cut into sweeps over the image, and one launch runs
// the next sweep of every image. After each code are its values.
enum {
  // The codes up to TD_ROUND take one value a channel. Like these, they need only their pixel.
  TD_BRIGHTNESS = 4,     // factor
  TD_SATURATION = 5,     // factor
  TD_HUE = 6,            // share of a turn
  TD_GREYSCALE = 7,
  TD_INVERT = 8,
  TD_POSTERIZE = 9,      // bits
  TD_SOLARIZE = 10,      // threshold
  TD_SOLARIZE_ADD = 11,  // what is added, and the threshold below which it is
  TD_PERMUTE = 12,       // the channel that each channel takes
  TD_MATRIX = 13,        // three rows of three, and an offset
  TD_ERASE = 14,         // top, left, height, width; writes the fill
  TD_ERASE_NOISE = 15,   // the same, a seed, and whether each pixel has noise of its own
  TD_NOISE = 16,         // seed, frame, mean, sigma, whether to clip
  TD_MIX = 17,           // weight; adds the weighted pixel to that of kept image 1
  TD_BLEND = 18,         // weight, number of a kept image; blends from that one to this
  // These write a field of displacements into the first two channels.
  TD_RANDOM_FIELD = 19,  // seed
  TD_JITTER_FIELD = 20,  // seed, degree
  TD_WATER_FIELD = 21,   // amplitude, frequency and phase for x, then for y
  TD_SPHERE_FIELD = 22,
  // These need statistics of the whole image.
  TD_CONTRAST = 23,  // factor
  TD_AUTOCONTRAST = 24,
  TD_EQUALIZE = 25,
  // These read other pixels.
  TD_SHARPNESS = 26,    // factor
  TD_GAUSSIAN = 27,     // whether vertical, sigma, radius, radius of the second channel
  TD_BOX_BLUR = 28,     // whether vertical, the radius of Pillow's Gaussian blur
  TD_AFFINE = 29,       // the six coefficients that map the result to the source
  TD_PERSPECTIVE = 30,  // the eight
  TD_DISPLACE = 31,     // pixels a unit of the field, in x and y; reads kept image 0
  // These only name images.
  TD_KEEP = 32,    // 0 or 1
  TD_RECALL = 33,  // the same
};
enum { TD_PILLOW = 0, TD_V1 = 1, TD_V2 = 2 };  // whose arithmetic

// All are doubles, so that NumPy fills them as one matrix.
struct TdEffect {
  double row;
  double code;
  double arithmetic;
  double dtype;  // of the result
  double channels;
  double filter;
  double height;  // of the result, or 0 if it keeps its size
  double width;
  double fill[3];
  double value[10];
};

struct TdEffects {
  int64_t count;    // images
  int64_t length;   // effects
  int64_t effects;  // an image's are in their order
  int64_t sizes;    // `count` heights, then as many widths
  int64_t source_dtype;
  int64_t dtype;  // of what is written
  int64_t channels;
  int64_t table_size;  // out, like the rest
  int64_t scratch_size;
  int64_t statistics_size;
  int64_t launches;
  int64_t sweeps_at;
  int64_t instructions_at;
};

// With a null `table` it only finds the sizes. A source is the address of three planes without gaps.
TD_API int td_effects_plan(TdEffects* plan, const int64_t* sources, int64_t scratch,
                           const TdTarget* targets, uint8_t* table);
// Queues the sweeps. `uploaded` is a copy of the table in device memory.
TD_API int td_effects(const TdEffects* plan, const uint8_t* table, const uint8_t* uploaded,
                      uint8_t* scratch, int64_t device, void* stream);

// ------------------------------------------------------------------------- our JPEG decoder

// One call's work. Its other fields are offsets and counts that only the library reads.
struct TdDecode {
  int64_t pictures;  // how many it covers, from the first on
  int64_t table_size;
  int64_t scratch_size;
  int64_t data;
  int64_t data_size;
  int64_t scans;
  int64_t segments;
  int64_t tiles;
  int64_t block_groups;
  int64_t expands;
  int64_t data_at;
  int64_t lookups_at;
  int64_t words_at;
  int64_t links_at;
  int64_t counts_at;
  int64_t planes_at;
  int64_t damaged_at;
  int64_t dc_at;
  int64_t coefficients_at;
};

// Covers at least one file, and as many as fit into `budget` bytes of scratch. They are as td_read
// gave them, all in one of its buffers. Each gets its `room` from `planes` on, in device memory,
// and only the pixels of its window are sure to be written. If table_size comes out above
// `capacity`, the table is incomplete.
TD_API int td_decode_plan(const TdFile* files, const TdWindow* windows, int64_t count,
                          int64_t planes, int64_t budget, uint8_t* table, int64_t capacity,
                          TdSource* sources, TdDecode* plan);
// Queues the work. `table` and `damaged`, which gets an int32_t a file, are pinned memory.
TD_API int td_decode(const TdDecode* plan, const uint8_t* table, uint8_t* scratch,
                     int32_t* damaged, int64_t device, void* stream);

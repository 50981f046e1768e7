// The C interface of torchdali's native library. td_run is its centre: it takes a request from
// file names to finished pixels.
//
// torchdali/native/abi.py reads the enums and structs below, so this is their only definition.
// It understands `int64_t` and `double` fields, structs and arrays of them. All are 8-byte
// aligned, so no struct has padding. Addresses travel as int64_t.
//
// No function changes which GPU is the calling thread's current one.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define TD_API extern "C" __attribute__((visibility("default")))

// Functions that return int give one of these; td_error() has the text, on the same thread.
enum {
  TD_OK = 0,
  TD_FAILED = 1,
  TD_OUT_OF_MEMORY = 2,
  TD_DAMAGED = 3,
  TD_STALLED = 4,
  TD_CALLBACK_FAILED = 5,  // a TdReplace or a TdAfterRead returned with its job undone
  TD_NEEDS_DECODER = 6,    // a TdRun needs a new decoder, and does not allow making one
};
TD_API const char* td_error();

// A stream of the usual priority, which nothing else in the process has. It is never destroyed.
TD_API int td_stream_create(int64_t device, void** stream);

// Lets the calling thread allocate and wait while another thread captures a CUDA graph.
TD_API int td_allow_captures();

// Page-locks host memory for all GPUs. It has to stay mapped for as long as the process lasts.
TD_API int td_pin(int64_t device, void* memory, int64_t size);

// Copies after the work that is on the stream, and sleeps until the copy has ended.
TD_API int td_copy(int64_t device, void* stream, void* to, const void* from, int64_t size);

// ---------------------------------------------------------------------------------- sources

// How a file is coded. The first five are plain baseline JPEGs, by chroma layout.
enum {
  TD_GREY = 0,
  TD_444 = 1,
  TD_422 = 2,
  TD_440 = 3,
  TD_420 = 4,
  TD_SEQUENTIAL = 5,  // any other JPEG that our own decoder takes
  TD_OTHER = 6,       // anything else, unreadable files included
  TD_PROGRESSIVE = 7,  // this and the next have side decoders
  TD_PNG = 8,
};

// What a file is, for the statistics. It says nothing of one whose layout is TD_OTHER.
enum { TD_FORMAT_JPEG = 1, TD_FORMAT_PROGRESSIVE_JPEG = 2, TD_FORMAT_PNG = 3 };

// Where a file's bytes are. A cached file is a member of the RAM cache's memory file.
enum { TD_PATH = 0, TD_MEMBER = 1, TD_CACHED = 2, TD_BYTES = 3 };

// How far a file has come. After td_run each is TD_DONE or TD_FOR_CPU.
enum {
  TD_UNREAD = 0,
  TD_READING = 1,
  TD_FOR_GPU = 2,  // it is in the read buffer, and the decoder takes it
  TD_FOR_CPU = 3,  // the decoder does not take it, or has failed on it
  TD_DONE = 4,
};

enum { TD_MAX_FILE_BYTES = 67108864 };  // larger files are left to the CPU unread

struct TdFile {
  int64_t place;        // TD_PATH and so on
  int64_t address;      // of a NUL-terminated path, or of the bytes
  int64_t offset;       // of a member within its file
  int64_t length;       // of a member or of the bytes; out: that of any file that was read
  int64_t checksum;     // the CRC-32C of one from the RAM cache, without which it goes to the CPU
  int64_t orientation;  // EXIF's, from 2 to 8, if the image is to be turned upright
  int64_t status;       // out, like the rest
  int64_t data;         // the copy in the read buffer, while that holds it
  int64_t size;         // up to and including the end-of-image marker of a JPEG
  int64_t format;
  int64_t layout;
  int64_t width;  // as stored; also for TD_OTHER if a JPEG's or PNG's header was reached, else 0
  int64_t height;
  int64_t has_app1;     // EXIF or XMP, either of which may hold an orientation
  int64_t is_clipped;   // 16-bit grey, whose values above 255 become 255
  int64_t nanoseconds;  // that reading took
};

enum { TD_FROM_BYTES = 0, TD_FROM_FLOATS = 1, TD_FROM_YCBCR = 2, TD_FROM_VIDEO = 3 };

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

// Three planes in device memory. A grey image names the same one three times.
struct TdPlanes {
  int64_t format;
  int64_t plane[3];
  int64_t row_stride;  // bytes; of the luma plane where there is one
  int64_t column_stride;
  int64_t chroma_row_stride;
  int64_t chroma_width;
  int64_t chroma_height;
  int64_t chroma_shift_x;  // 1 where chroma has half the resolution
  int64_t chroma_shift_y;
  int64_t chroma_column_stride;  // this and the rest are for TD_FROM_VIDEO
  int64_t unused_bits;           // at the low end of a sample of two bytes
  TdColour colour;
};

// An image, or a frame of a clip, that is in device memory.
struct TdImage {
  TdPlanes planes;
  int64_t height;  // as stored
  int64_t width;
  int64_t orientation;
};

// ------------------------------------------------------------------------- outputs and rows

// torchdali/pipeline/ops.py says what each code does, and which values it takes.
enum {
  TD_CROP = 0,
  TD_PAD = 1,
  TD_FLIP_X = 2,
  TD_FLIP_Y = 3,
  TD_TRANSPOSE = 4,
  TD_RESIZE = 5,
  TD_ADD = 6,
  TD_SUBTRACT = 7,
  TD_DIVIDE = 8,
  TD_MULTIPLY = 9,
  TD_CLAMP = 10,
  TD_BRIGHTNESS = 11,
  TD_SATURATION = 12,
  TD_HUE = 13,
  TD_GREYSCALE = 14,
  TD_FROM_RGB = 15,
  TD_TO_RGB = 16,
  TD_INVERT = 17,
  TD_POSTERIZE = 18,
  TD_SOLARIZE = 19,
  TD_SOLARIZE_ADD = 20,
  TD_LOOKUP = 21,
  TD_PERMUTE = 22,
  TD_CHANNEL = 23,
  TD_MATRIX = 24,
  TD_ERASE = 25,
  TD_ERASE_NOISE = 26,
  TD_NOISE = 27,
  TD_MIX = 28,
  TD_BLEND = 29,
  TD_MERGE = 30,
  TD_CONTRAST = 31,
  TD_AUTOCONTRAST = 32,
  TD_EQUALIZE = 33,
  TD_SHARPNESS = 34,
  TD_CONVOLVE = 35,
  TD_GAUSSIAN_BLUR = 36,
  TD_PILLOW_BLUR = 37,
  TD_BOX_BLUR = 38,
  TD_REDUCE = 39,
  TD_AFFINE = 40,
  TD_PERSPECTIVE = 41,
  TD_QUAD = 42,
  TD_ELASTIC = 43,
  TD_JITTER = 44,
  TD_WATER = 45,
  TD_SPHERE = 46,
  TD_KEEP = 47,
  TD_RECALL = 48,
};
enum { TD_PILLOW = 0, TD_V1 = 1, TD_V2 = 2 };
enum { TD_UINT8 = 0, TD_FLOAT32 = 1, TD_FLOAT16 = 2, TD_BFLOAT16 = 3 };
enum { TD_NEAREST = 0, TD_NEAREST_EXACT = 1, TD_BILINEAR = 2, TD_BICUBIC = 3 };
enum { TD_BOX = 4, TD_HAMMING = 5, TD_LANCZOS = 6, TD_MKS2013 = 7, TD_MKS2021 = 8 };
enum { TD_HSV = 0, TD_YCBCR = 1 };
enum { TD_CONSTANT = 0, TD_EDGE = 1, TD_REFLECT = 2, TD_SYMMETRIC = 3 };

// One step of one output. All fields are doubles, so that NumPy fills the rows as one matrix.
struct TdRow {
  double output;
  double height;  // of the result, or 0 if it keeps its size
  double width;
  double operand;  // the offset of a TdOperand among the request's, or -1
  double code;
  double arithmetic;
  double dtype;  // of the result
  double channels;
  double interpolation;
  double fill[3];
  double value[10];
};

// An array that a row needs, such as a table or a mask. Its values follow it, without gaps.
struct TdOperand {
  int64_t of_floats;  // float32, or else bytes
  int64_t channels;   // any of these three that is 1 is broadcast
  int64_t height;
  int64_t width;
};

// A finished image or clip, and the device memory that it is written to.
struct TdOutput {
  int64_t source;  // the number of its file, or of its first image
  int64_t height;
  int64_t width;
  int64_t address;
  int64_t frames;  // so many images in a row go through its rows; 1 for a file
  int64_t dtype;
  int64_t channels;
  int64_t frame_stride;  // these four count elements
  int64_t channel_stride;
  int64_t row_stride;
  int64_t column_stride;
};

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

// ----------------------------------------------------------------------------- the pipeline

// Which axis Pillow resizes first differs between its releases.
enum { TD_WIDTH_FIRST = 0, TD_HEIGHT_FIRST_IF_TALL = 1, TD_HEIGHT_FIRST_IF_CHEAPER = 2 };

// What a block of memory is for. The first two are pinned memory on the host.
enum {
  TD_READ_BUFFER = 0,  // the files' bytes
  TD_TABLES = 1,       // what the kernels are told
  TD_UPLOAD = 2,       // a copy of both on the device
  TD_DECODED = 3,      // the planes of JPEGs
  TD_SCRATCH = 4,      // coefficients, and images between two kernels
  TD_SIDE = 5,         // all that one call's side decoder works in
};

struct TdBlock {
  int64_t address;  // 0 for none
  int64_t size;
};

// These two are the caller's. If one does not do its job, td_run ends with TD_CALLBACK_FAILED.
//
// Frees the block once the work that is queued on the stream has ended, and puts one of at least
// `size` bytes in its place, or none for 0. Work on the stream may use the new one at once.
typedef void (*TdReplace)(TdBlock* block, int64_t purpose, int64_t size);
// Called when files have become TD_FOR_GPU and their sizes are known. It sets the request's
// outputs, rows and operands for those files. It may set their orientations, and make any of them
// TD_FOR_CPU.
typedef void (*TdAfterRead)();

struct TdSettings {
  int64_t device;
  int64_t stream;         // the kernels'
  int64_t upload_stream;  // so that one request's bytes travel while another's kernels run
  int64_t replace;        // a TdReplace
  int64_t budget;  // bytes, for each of TD_DECODED and TD_SCRATCH; more work goes in parts
  int64_t side_budget;  // likewise, for each TD_SIDE
  int64_t resize_order;
  int64_t read_buffer;   // its largest size
  int64_t read_threads;  // for the page cache; slow storage gets more
  int64_t patience;      // milliseconds for which reading may finish no file
};

// The choice of a JPEG decoder.
struct TdJpegDecoder {
  int64_t layouts;        // a bit for each that it takes
  int64_t nvjpeg_decode;  // td_nvjpeg_decode, or 0 for our own decoder
  int64_t nvjpeg;         // the first argument of that
  int64_t has_engines;
};

// Its sources are either files or images.
struct TdRequest {
  int64_t outputs;  // TdOutputs
  int64_t output_count;
  int64_t rows;  // TdRows; those of an output are in the order in which they run
  int64_t row_count;
  int64_t operands;  // the buffer that holds the rows' operands, each at a multiple of 8
  int64_t operand_bytes;
  int64_t images;  // TdImages
  int64_t files;   // TdFiles
  int64_t source_count;
  int64_t after_read;   // a TdAfterRead, or 0 if the outputs are known beforehand
  int64_t pixel_limit;  // larger images are left to the CPU
  TdJpegDecoder decoder;
};

// A pipeline keeps its blocks from one request to the next. They stay the caller's to free.
TD_API int td_pipeline_create(const TdSettings* settings, void** pipeline);
TD_API void td_pipeline_destroy(void* pipeline);

// Reads, decodes and augments. Several threads may call it at once.
//
// With files it returns when the pixels are written, and with images when their kernels are queued.
// After TD_STALLED, the files that are still TD_READING go on using their TdFiles, their paths and
// the read buffer, which the pipeline never uses or replaces again.
TD_API int td_run(void* pipeline, TdRequest* request);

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
  int64_t may_make_decoder;  // which invalidates any CUDA graph that is being captured
};

struct TdPacket {
  int64_t data;
  int64_t size;
  int64_t starts;  // 1: decoding starts afresh here
  int64_t frame;   // its frame's number, to check the order by; -1 if it has none
  int64_t target;  // where its frame goes, as NV12 or P016 with no gaps; 0 if it is not wanted
  int64_t lacks_past;  // 1: its references lie before the start, so it need give no good picture
};

TD_API int td_nvdec_limits(int64_t device, int64_t codec, int64_t depth, TdLimits* limits);
TD_API int td_nvdec_create(int64_t device, void** session);
// Returns when the frames are written. A session serves one thread at a time.
TD_API int td_nvdec_decode(void* session, const TdRun* run, const TdPacket* packets,
                           int64_t count);

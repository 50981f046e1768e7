// nvJPEG's hardware engines.
#include <algorithm>
#include <mutex>
#include <vector>

#include "jpeg/nvjpeg_api.h"
#include "jpeg/nvjpeg_slot.h"

namespace td::nvjpeg {
namespace {

// nvJPEG keeps two images an engine core in flight, and spins inside the call while it has more.
// Calls of that size, on states in turn, let the thread sleep between them instead.
constexpr int kImagesPerCore = 2, kSlots = 2;

class Hardware : public Decoder {
 public:
  explicit Hardware(int device) : device_(device) {
    td::check(cudaSetDevice(device), "selecting the GPU");
    // No allocator is passed: this back end takes its surfaces from a driver pool regardless.
    check(api().CreateEx(kBackendHardware, nullptr, nullptr, 0, &handle_),
          "opening the JPEG engines");
    check(api().JpegStreamCreate(handle_, &header_), "creating a JPEG parser");
    unsigned cores = 0;
    check(api().GetHardwareDecoderInfo(handle_, &engines_, &cores), "counting the JPEG engines");
    chunk_size_ = kImagesPerCore * std::max(engines_ * cores, 1u);
    for (Slot& slot : slots_) {
      slot.create_stream();
      check(api().JpegStateCreate(handle_, &slot.state), "creating a decoder state");
      check(api().DecodeBatchedInitialize(handle_, slot.state, 1, 1, kOutputRgbInterleaved),
            "starting a batch");
      // Any preallocation switches the pool on. Without it, mixed planar batches run at a fifth
      // of the rate.
      check(api().DecodeBatchedPreAllocate(handle_, slot.state, 1, 1, 1, kSampling444,
                                           kOutputRgbInterleaved),
            "reserving decoder memory");
    }
  }

  int64_t engines() const { return engines_; }

  void decode(TdJpeg* images, int64_t count, void* stream) override {
    td::check(cudaSetDevice(device_), "selecting the GPU");
    std::vector<TdJpeg*> by_format[2];
    {
      // A lock of its own, so that this overlaps another thread's batch.
      std::lock_guard<std::mutex> lock(header_mutex_);
      for (TdJpeg* image = images; image < images + count; ++image) {
        image->decoded = 0;
        if (supported(*image)) by_format[image->planar != 0].push_back(image);
      }
    }
    std::lock_guard<std::mutex> lock(engine_mutex_);
    try {
      for (auto& batch : by_format) {
        for (size_t at = 0; at < batch.size(); at += chunk_size_)
          submit(&batch[at], std::min(chunk_size_, batch.size() - at));
      }
    } catch (...) {
      cudaDeviceSynchronize();  // the caller is about to reuse the buffers
      throw;
    }
    for (Slot& slot : slots_) {
      td::check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), slot.done),
                "joining nvJPEG's streams");
    }
  }

 private:
  bool supported(const TdJpeg& image) {
    int objection = 1;  // nvJPEG answers 0 for yes
    return api().JpegStreamParseHeader(handle_, bytes_of(image), image.size, header_) == kSuccess &&
           api().DecodeBatchedSupported(handle_, header_, &objection) == kSuccess && !objection;
  }

  void submit(TdJpeg** batch, size_t count) {
    std::vector<const unsigned char*> data;
    std::vector<size_t> sizes;
    std::vector<Image> targets;
    for (size_t i = 0; i < count; ++i) {
      data.push_back(bytes_of(*batch[i]));
      sizes.push_back(batch[i]->size);
      targets.push_back(target_of(*batch[i]));
    }
    Slot& slot = slots_[turn_++ % kSlots];
    slot.wait();
    check(api().DecodeBatchedInitialize(handle_, slot.state, static_cast<int>(count), 1,
                                        format_of(*batch[0])),
          "starting a batch");
    const int status = api().DecodeBatched(handle_, slot.state, data.data(), sizes.data(),
                                           targets.data(), slot.stream);
    slot.mark();
    // A failed call can leave writes queued on nvJPEG's own streams, with nothing joining them.
    if (status != kSuccess) td::check(cudaDeviceSynchronize(), "decoding with nvJPEG");
    if (decoded(status)) {
      for (size_t i = 0; i < count; ++i) batch[i]->decoded = 1;
    } else if (count > 1) {
      // One status covers the batch. Halving finds the files at fault and keeps the rest here.
      submit(batch, count / 2);
      submit(batch + count / 2, count - count / 2);
    }
  }

  int device_;
  void* handle_ = nullptr;
  void* header_ = nullptr;
  unsigned engines_ = 0;
  size_t chunk_size_, turn_ = 0;
  Slot slots_[kSlots];
  std::mutex header_mutex_, engine_mutex_;
};

}  // namespace
}  // namespace td::nvjpeg

int td_nvjpeg_create_hardware(int64_t device, void** decoder, int64_t* engines) {
  return td::guarded([&] {
    auto* hardware = new td::nvjpeg::Hardware(static_cast<int>(device));
    *decoder = static_cast<td::nvjpeg::Decoder*>(hardware);
    *engines = hardware->engines();
  });
}

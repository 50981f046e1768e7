#include "augment/sequence.h"
#include "cuda_check.h"

namespace td {

// With kLines, the fastest pair tried on an H100. Seven lines also tile 224 pixels exactly.
constexpr int kBlocksPerSm = 3;

template <class T, int Planar>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    augment(const __grid_constant__ TdPass pass, const TdItem* __restrict__ items, int count) {
  run_thread<T, Planar>(pass, items, count, blockIdx.x, threadIdx.x);
}

template <class T, int Planar>
auto kernel_for(Variant<T, Planar>) {
  return augment<T, Planar>;
}

}  // namespace td

int td_augment(const TdChain* chain, const TdItem* uploaded, int64_t device, void* stream) {
  const auto launch = [&](auto variant, const TdPass& pass, const TdItem* items, int64_t blocks) {
    const auto kernel = td::kernel_for(variant);
    kernel<<<static_cast<unsigned>(blocks), td::kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
        pass, items, static_cast<int>(chain->count));
    td::check(cudaGetLastError(), "launching the augmentation kernel");
  };
  return td::guarded([&] {
    td::check(cudaSetDevice(static_cast<int>(device)), "selecting the GPU");
    td::queue_passes(*chain, uploaded, launch);
  });
}

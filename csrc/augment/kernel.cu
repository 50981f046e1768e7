#include "augment/pass.h"
#include "cuda_check.h"

namespace td {

// With kLines, the fastest pair tried on an H100. Seven lines also tile 224 pixels exactly.
constexpr int kBlocksPerSm = 3;

template <class T, int Planar>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    augment(const __grid_constant__ TdPass pass, const TdItem* __restrict__ items, int count) {
  run_thread<T, Planar>(pass, items, count, blockIdx.x, threadIdx.x);
}

template <int Planar>
auto kernel_for(const TdPass& pass) {
  return pass.fixed_point ? augment<int, Planar> : augment<float, Planar>;
}

}  // namespace td

int td_augment(const TdPass* pass, const TdItem* items, int64_t count, int64_t blocks,
               int64_t device, void* stream) {
  return td::guarded([&] {
    td::check(cudaSetDevice(static_cast<int>(device)), "selecting the GPU");
    const auto kernel = pass->reads_video ? td::kernel_for<TD_FROM_VIDEO>(*pass)
                                          : td::kernel_for<TD_FROM_YCBCR>(*pass);
    kernel<<<static_cast<unsigned>(blocks), td::kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
        *pass, items, static_cast<int>(count));
    td::check(cudaGetLastError(), "launching the augmentation kernel");
  });
}

#include "cuda_check.h"
#include "decode/sequence.h"

namespace td {

struct ThreadBlock {
  int index;

  template <class Step>
  TD_DEVICE void each(Step step) const {
    step(static_cast<int>(threadIdx.x));
    __syncthreads();
  }

  template <class Step>
  TD_DEVICE bool any(Step step) const {
    return __syncthreads_or(step(static_cast<int>(threadIdx.x)));
  }
};

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads) decode(const __grid_constant__ Batch batch) {
  __shared__ typename Kernel::Shared shared;
  Kernel::run(ThreadBlock{static_cast<int>(blockIdx.x)}, shared, batch);
}

struct Stream {
  cudaStream_t stream;

  void copy(void* to, const void* from, int64_t size) const {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream), "copying JPEG data");
  }

  void zero(void* at, int64_t size) const {
    check(cudaMemsetAsync(at, 0, size, stream), "clearing the JPEG decoder's memory");
  }

  template <class Kernel>
  void launch(Kernel, int64_t blocks, const Batch& batch) const {
    decode<Kernel><<<static_cast<unsigned>(blocks), Kernel::kThreads, 0, stream>>>(batch);
    check(cudaGetLastError(), "launching a kernel of the JPEG decoder");
  }
};

}  // namespace td

int td_decode(const TdDecode* plan, const uint8_t* table, uint8_t* scratch, int32_t* damaged,
              int64_t device, void* stream) {
  return td::guarded([&] {
    td::check(cudaSetDevice(static_cast<int>(device)), "selecting the GPU");
    const td::Stream queue{static_cast<cudaStream_t>(stream)};
    td::queue_decode(queue, *plan, table, scratch, damaged);
  });
}

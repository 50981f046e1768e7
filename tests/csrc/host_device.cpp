// common/device.h without a GPU: all work is done at once, so there is nothing to wait for.
#include <cstring>

#include "common/device.h"
#include "torchdali.h"

namespace td {

OnDevice::OnDevice(int64_t) {}
OnDevice::~OnDevice() {}

Stream::~Stream() {}
void* Stream::handle() { return handle_; }

Event::~Event() {}
void Event::record(void*) {}
void Event::wait() {}
void Event::hold_up(void*) {}

void queue_copy(void*, void* to, const void* from, int64_t size) { std::memcpy(to, from, size); }
void queue_zeros(void*, void* at, int64_t size) { std::memset(at, 0, size); }

}  // namespace td

int td_allow_captures() { return TD_OK; }
int td_pin(int64_t, void*, int64_t) { return TD_OK; }
int td_copy(int64_t, void* stream, void* to, const void* from, int64_t size) {
  td::queue_copy(stream, to, from, size);
  return TD_OK;
}

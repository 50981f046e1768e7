#include "pipeline/schedule.h"

#include <algorithm>
#include <cstring>

#include "augment/passes/pass.h"
#include "augment/passes/resize.h"
#include "common/table.h"

namespace td {
namespace {

template <class Launch, class Task>
void join(Launch& launch, Task& task) {
  task.first_block = launch.blocks;
  launch.blocks += blocks_for(task);
  launch.tasks.push_back(task);
}

}  // namespace

template <class Visit>
void Schedule::each_launch(Visit visit) {
  for (Step& step : steps_) {
    for (auto& by_video : step.passes) std::for_each(by_video, by_video + 2, visit);
    visit(step.resizes);
    visit(step.sweeps);
  }
}

void Schedule::clear() {
  each_launch([](auto& own) {
    own.tasks.clear();
    own.blocks = 0;
  });
  for (Step& step : steps_) step.has_rare_filters = false;
  passes_.clear();
  instructions.clear();
  operands_.clear();
  operand_bytes_ = 0;
}

Schedule::Step& Schedule::at(size_t step) {
  if (step >= steps_.size()) steps_.resize(step + 1);
  return steps_[step];
}

// The images of a batch mostly share a few passes, so only the latest are searched.
int Schedule::number_of(const Pass& pass) {
  const int count = static_cast<int>(passes_.size());
  for (int number = count - 1; number >= std::max(count - 8, 0); --number) {
    if (std::memcmp(&passes_[number], &pass, sizeof pass) == 0) return number;
  }
  passes_.push_back(pass);
  return count;
}

void Schedule::add(size_t step, const Pass& pass, bool fixed_point, Item item) {
  item.pass = number_of(pass);
  join(at(step).passes[fixed_point][item.source.format == TD_FROM_VIDEO], item);
}

void Schedule::add(size_t step, const Pass& pass, Resize resize) {
  resize.pass = number_of(pass);
  at(step).has_rare_filters |= std::max(resize.across.filter, resize.down.filter) >= kBox;
  join(at(step).resizes, resize);
}

void Schedule::add(size_t step, effects::Sweep sweep) { join(at(step).sweeps, sweep); }

int64_t Schedule::add_operand(const void* values, int64_t size) {
  const auto [found, is_new] = operands_.insert({values, {operand_bytes_, size}});
  if (is_new) operand_bytes_ += rounded_up(size, 16);
  return found->second.offset;
}

void Schedule::write(std::vector<uint8_t>& table) {
  passes_offset_ = append_to(table, passes_);
  tables_.resize(passes_.size());
  std::transform(passes_.begin(), passes_.end(), tables_.begin(), table_of);
  tables_offset_ = append_to(table, tables_);
  instructions_offset_ = append_to(table, instructions);
  operands_offset_ = rounded_up(table.size(), 16);
  table.resize(operands_offset_ + operand_bytes_);
  for (const auto& [values, operand] : operands_)
    std::memcpy(table.data() + operands_offset_ + operand.offset, values, operand.size);
  each_launch([&](auto& own) { own.offset = append_to(table, own.tasks); });
}

void Schedule::queue(void* stream, const uint8_t* uploaded) const {
  const auto* passes = reinterpret_cast<const Pass*>(uploaded + passes_offset_);
  const auto* tables = reinterpret_cast<const ByteTable*>(uploaded + tables_offset_);
  const auto* program =
      reinterpret_cast<const effects::Instruction*>(uploaded + instructions_offset_);
  // Every kernel's argument ends with its tasks, their number and that of its thread blocks.
  const auto queue_as = [&](auto kind, const auto& own, auto... shared) {
    const auto* tasks = reinterpret_cast<decltype(own.tasks.data())>(uploaded + own.offset);
    const int count = static_cast<int>(own.tasks.size());
    if (count) launch(stream, decltype(kind){shared..., tasks, count, own.blocks});
  };
  for (const Step& step : steps_) {
    for (bool fixed_point : {false, true}) {
      for (bool video : {false, true})
        queue_as(PassLaunch{}, step.passes[fixed_point][video], fixed_point, video, passes);
    }
    queue_as(ResizeLaunch{}, step.resizes, step.has_rare_filters, passes, tables);
    queue_as(effects::SweepLaunch{}, step.sweeps, program,
             reinterpret_cast<int64_t>(uploaded + operands_offset_));
  }
}

}  // namespace td

// From a batch's effects to sweeps, and to the scratch memory between those.
#include <algorithm>
#include <numeric>
#include <vector>

#include "effects/filters.h"
#include "effects/warp.h"
#include "error.h"

namespace td::effects {
namespace {

Instruction instruction_for(const TdEffect& effect, int width, int height) {
  Instruction by{};
  by.code = static_cast<int>(effect.code);
  by.arithmetic = static_cast<int>(effect.arithmetic);
  by.dtype = static_cast<int>(effect.dtype);
  by.channels = static_cast<int>(effect.channels);
  by.filter = static_cast<int>(effect.filter);
  const auto narrowed = [](double value) { return static_cast<float>(value); };
  std::transform(effect.fill, effect.fill + 3, by.fill, narrowed);
  std::transform(effect.value, effect.value + 10, by.value, narrowed);
  std::copy_n(effect.value, 8, by.exact);
  if (by.code != TD_MATRIX) by.value[9] = narrowed(1 - effect.value[0]);  // for a blend
  if (by.code == TD_BOX_BLUR) derive_box(by);
  if (by.code == TD_AFFINE) derive_steps(by, width, height);
  return by;
}

struct Table {
  Instruction* instructions;  // null while it only counts
  int length;
  std::vector<std::vector<Sweep>>& by_launch;
  int64_t statistics, pictures;  // the next free addresses
};

// Cuts one image's program. Its pictures take turns in a few rooms.
class Cutter {
 public:
  Cutter(Table& table, const Picture& source) : table_(table) { start(source, 0); }

  void add(const TdEffect& effect) {
    const int code = static_cast<int>(effect.code);
    if (code == TD_KEEP || code == TD_RECALL) {
      Picture& kept = open_.kept[effect.value[0] != 0];
      if (code == TD_RECALL) return start(kept, 0);
      cut(false);
      kept = open_.source;
      return;
    }
    if (needs_statistics(code) || reads_others(code)) cut(needs_statistics(code));
    if (effect.height) {
      open_.height = static_cast<int>(effect.height);
      open_.width = static_cast<int>(effect.width);
    }
    if (table_.instructions)
      table_.instructions[open_.end] = instruction_for(effect, open_.width, open_.height);
    open_.end = ++table_.length;
    of_floats_ = effect.dtype != static_cast<double>(TD_UINT8);
  }

  void finish(const TdTarget& target, int64_t dtype, int64_t channels) {
    open_.target = target;
    open_.dtype = static_cast<int>(dtype);
    open_.channels = static_cast<int>(channels);
    queue();
  }

 private:
  struct Room {
    int64_t address, size;
  };

  void start(Picture source, int64_t known) {
    open_.source = source;
    open_.height = source.height;
    open_.width = source.width;
    open_.begin = open_.end = table_.length;
    open_.known = known;
    open_.measured = open_.target.address = 0;
  }

  void cut(bool measures) {
    const bool writes = open_.begin < open_.end;
    if (!writes && !measures) return;
    Picture result = open_.source;
    if (writes) {
      result = {0, open_.height, open_.width, of_floats_};
      result.address = room_for(result.pixels() * (result.of_floats ? 12 : 3));
      open_.target = {result.address, result.pixels(), result.width, 1};
      open_.dtype = result.of_floats ? TD_FLOAT32 : TD_UINT8;
      open_.channels = 3;
    }
    if (measures) {
      open_.measured = table_.statistics;
      table_.statistics += sizeof(Statistics);
    }
    queue();
    start(result, open_.measured);
  }

  int64_t room_for(int64_t size) {
    for (const Room& room : rooms_) {
      const auto is = [&](const Picture& picture) { return picture.address == room.address; };
      if (room.size >= size && !is(open_.source) && !is(open_.kept[0]) && !is(open_.kept[1]))
        return room.address;
    }
    rooms_.push_back({table_.pictures, size});
    table_.pictures += rounded_up(size, 256);
    return rooms_.back().address;
  }

  void queue() {
    if (launch_ == table_.by_launch.size()) table_.by_launch.emplace_back();
    table_.by_launch[launch_++].push_back(open_);
  }

  Table& table_;
  Sweep open_{};
  bool of_floats_ = false;  // its result so far
  std::vector<Room> rooms_;
  size_t launch_ = 0;
};

void write(const TdEffects& plan, const Table& made, uint8_t* table) {
  auto* launch = reinterpret_cast<Launch*>(table);
  auto* sweeps = reinterpret_cast<Sweep*>(table + plan.sweeps_at);
  int64_t number = 0;
  for (const std::vector<Sweep>& own : made.by_launch) {
    if (own.empty()) break;
    *launch = {number, static_cast<int64_t>(own.size()), 0};
    for (Sweep sweep : own) {
      sweep.first_block = launch->blocks;
      launch->blocks += (static_cast<int64_t>(sweep.height) * sweep.width - 1) / kTilePixels + 1;
      sweeps[number++] = sweep;
    }
    ++launch;
  }
}

void make_plan(TdEffects& plan, const int64_t* sources, int64_t scratch, const TdTarget* targets,
               uint8_t* table) {
  const auto* effects = reinterpret_cast<const TdEffect*>(plan.effects);
  const auto* sizes = reinterpret_cast<const int64_t*>(plan.sizes);
  std::vector<int> starts(plan.count + 2), order(plan.length);
  int64_t measures = 0;
  for (int at = 0; at < plan.length; ++at) {
    ++starts[static_cast<int>(effects[at].row) + 2];
    measures += needs_statistics(static_cast<int>(effects[at].code));
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int at = 0; at < plan.length; ++at)
    order[starts[static_cast<int>(effects[at].row) + 1]++] = at;

  plan.statistics_size = rounded_up(measures * sizeof(Statistics), 256);
  if (!table) scratch = 256;  // address 0 stands for none
  thread_local std::vector<std::vector<Sweep>>
      by_launch;  // fresh pages would cost more than the work
  for (auto& own : by_launch) own.clear();
  auto* instructions =
      table ? reinterpret_cast<Instruction*>(table + plan.instructions_at) : nullptr;
  Table made{instructions, 0, by_launch, scratch, scratch + plan.statistics_size};
  for (int64_t row = 0; row < plan.count; ++row) {
    const int height = static_cast<int>(sizes[row]),
              width = static_cast<int>(sizes[plan.count + row]);
    Cutter cutter(made, {table ? sources[row] : 0, height, width, plan.source_dtype != TD_UINT8});
    for (int at = starts[row]; at < starts[row + 1]; ++at) cutter.add(effects[order[at]]);
    cutter.finish(table ? targets[row] : TdTarget{}, plan.dtype, plan.channels);
  }

  plan.scratch_size = made.pictures - scratch;
  plan.launches =
      std::count_if(by_launch.begin(), by_launch.end(), [](auto& own) { return own.size(); });
  plan.instructions_at = plan.sweeps_at = plan.launches * sizeof(Launch);
  for (const auto& own : made.by_launch) plan.instructions_at += own.size() * sizeof(Sweep);
  plan.table_size = plan.instructions_at + made.length * sizeof(Instruction);
  if (table) write(plan, made, table);
}

}  // namespace
}  // namespace td::effects

int td_effects_plan(TdEffects* plan, const int64_t* sources, int64_t scratch,
                    const TdTarget* targets, uint8_t* table) {
  return td::guarded([&] { td::effects::make_plan(*plan, sources, scratch, targets, table); });
}

// From progressive files' headers to the kernels' table and the layout of their memory.
#include "jpeg/progressive/decoder.h"

#include <algorithm>
#include <utility>

#include "common/error.h"
#include "common/table.h"
#include "jpeg/decoder/job.h"
#include "jpeg/progressive/job.h"

namespace td::progressive {
namespace {

bool refines_ac(const Job& job) { return job.band.refines && job.band.first > 0; }

struct Totals {
  int pictures = 0, grids = 0, jobs = 0;
  int64_t words = 0, starts = 0, masks = 0, groups = 0, pixel_bytes = 0;

  Plan layout() const {
    Plan plan{};
    plan.pictures = pictures;
    plan.grids = grids;
    plan.jobs = jobs;
    plan.block_groups = groups;
    const auto take = [&](int64_t size) {
      return std::exchange(plan.scratch_size, plan.scratch_size + rounded_up(size, 256));
    };
    plan.damaged_at = take(pictures * sizeof(int32_t));
    plan.cursors_at = take(jobs * sizeof(Cursor));
    plan.starts_at = take(starts * sizeof(int));
    plan.words_at = take(words * sizeof(uint32_t));
    plan.masks_at = take(masks * sizeof(uint64_t));
    plan.coefficients_at = take(groups * kGroupBlocks * 64 * sizeof(int16_t));
    return plan;
  }
};

class Planner {
 public:
  // False if the picture would go past the budget. No other may follow it then.
  bool add(const SideFile& one, int64_t budget, TdPlanes& source) {
    const Bytes bytes{reinterpret_cast<const uint8_t*>(one.file->data), one.file->size};
    if (!parse_frame(bytes, frame_) || !frame_.is_progressive)
      throw Error("the progressive JPEG decoder was given a file that it does not take");
    const Totals before = totals_;
    const Placement placed = planes_.place(frame_, one.window, totals_.pixel_bytes);
    source = placed.source;
    for (int c = 0; c < frame_.components; ++c) add_grid(placed.planes[c], placed.pixels);
    int delays[kMaxComponents][64] = {};  // of each coefficient's next refinement
    for (const Scan& scan : frame_.scans) {
      Job& job = add_job(scan, before.grids);
      job.data = one.data_at + (scan.data.data - bytes.data);
      for (int c = 0; c < scan.components; ++c) {
        if (const uint8_t* table = scan.tables[c][scan.band.first > 0].counts)
          job.huffman[c] = one.data_at + (table - bytes.data);
      }
      if (!refines_ac(job)) continue;
      int* const own = delays[scan.component[0]];
      job.delay = *std::max_element(own + job.band.first, own + job.band.last + 1);
      std::fill(own + job.band.first, own + job.band.last + 1, job.delay + 1);
    }
    ++totals_.pictures;
    const int64_t uploaded = one.data_at + bytes.size + totals_.jobs * sizeof(Job);
    if (before.pictures && uploaded + totals_.layout().scratch_size + totals_.pixel_bytes > budget) {
      totals_ = before;
      return false;
    }
    return true;
  }

  Plan finish(std::vector<uint8_t>& table) {
    Plan plan = totals_.layout();
    grids_.resize(plan.grids);
    jobs_.resize(plan.jobs);
    // The longest scans start first, since the batch waits for them.
    std::sort(jobs_.begin(), jobs_.end(), [](const Job& a, const Job& b) {
      return std::pair(refines_ac(a), a.size) > std::pair(refines_ac(b), b.size);
    });
    for (const Job& job : jobs_) {
      plan.refinements += refines_ac(job);
      plan.longest_delay = std::max(plan.longest_delay, job.delay);
    }
    plan.jobs_at = append_to(table, jobs_);
    plan.grids_at = append_to(table, grids_);
    plan.finishing = planes_.append_tasks(totals_.pixel_bytes, table);
    return plan;
  }

  int64_t pixels_size() const { return totals_.pixel_bytes; }

 private:
  void add_grid(const Plane& plane, const Window& pixels) {
    const int width = 8 * plane.ratio_x, height = 8 * plane.ratio_y;
    const Window window{pixels.left / width, pixels.top / height, divided_up(pixels.right, width),
                        divided_up(pixels.bottom, height)};
    const int across = divided_up(plane.width, 8);
    const int wanted = (window.right - window.left) * (window.bottom - window.top);
    grids_.push_back(
        {plane, totals_.pictures, across, window, static_cast<int>(totals_.groups), totals_.masks});
    totals_.grids += 1;
    totals_.groups += divided_up(wanted, kGroupBlocks);
    totals_.masks += across * window.bottom;
  }

  Job& add_job(const Scan& scan, int first_grid) {
    Job& job = jobs_.emplace_back();
    job.band = scan.band;
    job.picture = totals_.pictures;
    job.components = scan.components;
    for (int c = 0; c < scan.components; ++c) {
      job.grid[c] = first_grid + scan.component[c];
      job.across[c] = scan.across[c];
      job.down[c] = scan.down[c];
      job.first[c] = job.mcu_blocks;
      for (int i = 0; i < job.across[c] * job.down[c]; ++i)
        job.component_of |= c << 2 * job.mcu_blocks++;
    }
    job.mcus_across = scan.mcus_across;
    // Damage to an AC scan below the window changes nothing in libjpeg's result above it. A DC that
    // overflows there makes libjpeg give up the file.
    const int rows = grids_[job.grid[0]].window.bottom;
    job.blocks = job.band.first > 0 ? rows * scan.mcus_across : scan.mcus * job.mcu_blocks;
    job.segments = scan.intervals();
    job.segment_blocks = scan.interval * job.mcu_blocks;
    job.size = static_cast<int>(scan.data.size);
    job.first_word = totals_.words;
    job.first_start = totals_.starts;
    totals_.jobs += 1;
    totals_.words += job.size / 4 + 1 + kWordsAhead;
    totals_.starts += job.segments + 1;
    return job;
  }

  Frame frame_;
  std::vector<Grid> grids_;
  std::vector<Job> jobs_;
  PlanePlanner planes_;
  Totals totals_;
};

}  // namespace

SideNeeds Decoder::plan(const std::vector<SideFile>& files, int64_t budget,
                        std::vector<uint8_t>& table, std::vector<TdPlanes>& planes) {
  Planner planner;
  for (const SideFile& one : files) {
    TdPlanes own;
    if (!planner.add(one, budget, own)) break;
    planes.push_back(own);
  }
  plan_ = planner.finish(table);
  return {plan_.scratch_size, planner.pixels_size()};
}

}  // namespace td::progressive

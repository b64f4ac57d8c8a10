// wgmma's fence, commit and wait, and setmaxnreg.
//
// A group of products is the work of four warps together. A wait by any of them ends it for all:
// CUTLASS counts on that, for one thread frees a stage on behalf of its warpgroup.
#include "warpgroup.h"

#include "mbarrier.h"

namespace {

struct Group {
  Tick work, end = 0;
  std::vector<Tick> commits;  // each warp's last wait on an mbarrier
};

struct Warpgroup {
  Agent agent = 0;
  std::deque<Group> groups;
};

struct Warpgroups : Extension {
  Warpgroup all[1024 / LANES / WARPGROUP_WARPS];
  int spare_registers = 0;  // for each lane of one warp
};

struct Register {
  unsigned group = 0;        // the last to use it, counted from 1
  unsigned sums = 0;         // how many that product has; 0 if this is one of its factors
  unsigned touched_after = 0;  // how many fences came before its last ordinary access
};

struct Products : Extension {
  void finish() override {
    if (begun > awaited) fail(LAUNCH_FAILED, "a warp ends with a wgmma in flight");
  }

  Register &operator[](Operand operand) {
    if (operand.row >= registers.size()) registers.resize(operand.row + 1);
    return registers[operand.row];
  }

  std::vector<Register> registers;
  unsigned fences = 0, begun = 0, committed = 0, awaited = 0;  // the last three count groups
};

struct RegisterBudget : Extension {
  int count = 0;
};

Warpgroup &warpgroup_of(Warp &warp) { return warp.block.state<Warpgroups>().all[warp.number / WARPGROUP_WARPS]; }

Group &open_group(Warp &warp) {
  std::deque<Group> &groups = warpgroup_of(warp).groups;
  unsigned index = warp.state<Products>().committed;
  return index < groups.size() ? groups[index] : groups.emplace_back(warp.timeline.begin_async());
}

// Sees each instruction from the first fence on. A move between registers is only a change of name.
void watch(Warp &warp, const Instruction &in, Mask) {
  if (in.text.starts_with("wgmma")) return;
  Products &products = warp.state<Products>();
  if (in.operands.size() == 2 && in.text.starts_with("mov")) {
    Register source = products[in.operands[1]];
    products[in.operands[0]] = source;
    return;
  }
  for (size_t at = 0; at < in.operands.size(); at++) {
    Register &use = products[in.operands[at]];
    bool is_result = in.type.bits && int(at) < in.widths[0];
    if (!is_result && !use.sums) continue;
    if (use.group > products.awaited) fail(LAUNCH_FAILED, "it touches a register of a wgmma in flight");
    use.touched_after = products.fences;
  }
}

void fence(Warp &warp, const Instruction &, Mask) {
  require_warpgroup(warp);
  warp.state<Products>().fences++;
  warp.watcher = watch;
}

void commit(Warp &warp, const Instruction &, Mask) {
  require_warpgroup(warp);
  open_group(warp).commits.push_back(last_wait(warp));
  warp.state<Products>().committed++;
}

void await(Warp &warp, const Instruction &in, Mask) {
  Products &products = warp.state<Products>();
  Warpgroup &warpgroup = warpgroup_of(warp);
  Timeline &timeline = warp.timeline;
  for (; products.awaited + warp.get(in.operands[0], 0) < products.committed; products.awaited++) {
    Group &group = warpgroup.groups[products.awaited];
    if (group.commits.size() < WARPGROUP_WARPS) return warp.retry();
    if (!warpgroup.agent) warpgroup.agent = timeline.new_agent();
    if (!group.end) timeline.complete(group.work, group.end = timeline.new_tick(warpgroup.agent));
    timeline.include(warp.clock, group.end);
    for (Tick wait : group.commits)
      if (wait) timeline.include(warp.clock, wait);
  }
}

// ptxas gives such a kernel all that its bounds allow, and without bounds it ignores setmaxnreg.
int launched_registers(const Kernel &kernel) {
  if (kernel.max_registers) return kernel.max_registers;
  if (!kernel.min_blocks) fail(LAUNCH_FAILED, "the kernel does not say how many registers it starts with");
  return std::min(65536 / (kernel.min_blocks * kernel.max_threads), 255u) / 8 * 8;
}

// A block has the registers that it was launched with. A warp that wants more waits for others' to be given up.
template <bool INCREASES>
void set_registers(Warp &warp, const Instruction &in, Mask) {
  require_warpgroup(warp);
  int wanted = warp.get(in.operands[0], 0), &held = warp.state<RegisterBudget>().count;
  int &spare = warp.block.state<Warpgroups>().spare_registers;
  if (!held) held = launched_registers(*warp.launch.kernel);
  if (wanted < 24 || wanted > 256 || wanted % 8 || (INCREASES ? wanted < held : wanted > held))
    fail(LAUNCH_FAILED, "a thread with ", held, " registers cannot ask for ", wanted);
  if (wanted - held > spare) return warp.retry();
  spare -= wanted - held, held = wanted;
}

void decode(Opcode &opcode, Instruction &in) {
  static const std::map<std::string, Handler> HANDLERS = {
      {"wgmma.fence.sync.aligned", fence},
      {"wgmma.commit_group.sync.aligned", commit},
      {"wgmma.wait_group.sync.aligned", await},
      {"setmaxnreg.inc.sync.aligned.u32", set_registers<true>},
      {"setmaxnreg.dec.sync.aligned.u32", set_registers<false>},
  };
  if (auto found = HANDLERS.find(in.text); found != HANDLERS.end()) {
    in.handler = found->second, in.flow = Flow::WHOLE_WARP;
    opcode.modifiers.clear();
  }
}

const Decoder DECODER(decode);

}  // namespace

void require_warpgroup(Warp &warp) {
  unsigned threads = (warp.number / WARPGROUP_WARPS + 1) * WARPGROUP_WARPS * LANES;
  if (warp.live() != ALL_LANES || warp.launch.block.count() < threads)
    fail(LAUNCH_FAILED, "it needs a whole warpgroup");
}

Tick begin_product(Warp &warp, std::span<const Operand> sums, std::span<const Operand> factors) {
  Products &products = warp.state<Products>();
  products.begun = products.committed + 1;
  auto claim = [&](Operand operand, unsigned count) {
    Register &use = products[operand];
    // Only products of one shape may follow each other into the same sums.
    if (use.group > products.awaited && use.sums != count) fail(LAUNCH_FAILED, "it touches a register of a wgmma in flight");
    if (use.touched_after == products.fences) fail(LAUNCH_FAILED, "no wgmma.fence follows the last use of its registers");
    use.group = products.begun, use.sums = count;
  };
  for (Operand operand : sums) claim(operand, sums.size());
  for (Operand operand : factors) claim(operand, 0);
  return open_group(warp).work;
}

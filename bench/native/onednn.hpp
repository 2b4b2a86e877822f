// oneDNN at its best: the primitives are created, the weights are reordered into the layout that
// each chose, and the scratchpad is allocated, all before the first call.
#pragma once

#include <cstdint>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "job.hpp"
#include "precision.hpp"

namespace bench {

using Descriptor = dnnl::memory::desc;
using Layout = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

/// The types of a layer's tensors.
struct Types {
  explicit Types(Precision precision) {
    if (precision == Precision::bf16) input = weight = output = Type::bf16;
    if (precision == Precision::integers) {
      input = Type::u8;
      weight = Type::s8;
    }
  }

  Type input = Type::f32;
  Type weight = Type::f32;
  Type output = Type::f32;
};

/// Its call runs one or more primitives in turn.
class OnednnJob : public Job {
 public:
  void run(std::int64_t calls) override;
  void deliver() override;

 protected:
  const dnnl::engine& engine() const { return engine_; }

  /// They ask for a scratchpad of the caller's, which `append` provides.
  static dnnl::primitive_attr default_attributes(Precision precision = Precision::f32);

  void append(const dnnl::primitive_desc& chosen, Precision precision = Precision::f32);

  /// These give an argument to the primitive that was appended last.
  void bind(int role, const Descriptor& descriptor, void* data);
  void bind_weights(int role, const Descriptor& plain, void* data, const Descriptor& chosen);
  /// These two use `data` itself if oneDNN chose its layout, and else a copy beside the weights.
  void bind_input(int role, const Descriptor& plain, void* data, const Descriptor& chosen);
  void bind_result(int role, const Descriptor& plain, void* data, const Descriptor& chosen);
  /// Gives it the first primitive's argument in that role, if there is one.
  bool rebind(int role);

  /// It follows the last of those. All weights go into one block, as Treadle's do.
  void reorder_weights();
  /// For a forward pass that only prepares the backward one. Later calls leave it out.
  void run_first_stage_once();

 private:
  struct Stage {
    dnnl::primitive primitive;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  struct Copy {
    dnnl::memory plain;
    dnnl::memory reordered;
    bool is_result = false;
  };

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  float scale_ = integer_scale;
  std::vector<Copy> copies_;
  std::shared_ptr<void> block_;
  std::vector<dnnl::memory> memories_;
  std::vector<Stage> stages_;
};

}  // namespace bench

// oneDNN at its best: the primitive is created, the weights are reordered into the layout that it
// chose, and its scratchpad is allocated, all before the first call.
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>
#include <vector>

#include "job.hpp"
#include "linear_call.hpp"

namespace bench {
namespace {

using Descriptor = dnnl::memory::desc;
using Layout = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

using Block = std::unique_ptr<void, void (*)(void*)>;

/// Treadle asks for huge pages for its packed weights, so oneDNN's get them too.
Block allocate_weights(std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t whole_pages = bytes / huge_page * huge_page;
  Block block(std::aligned_alloc(huge_page, whole_pages + huge_page), std::free);
  if (!block) throw std::bad_alloc();
  madvise(block.get(), whole_pages, MADV_HUGEPAGE);
  return block;
}

class OnednnLinear : public Job {
 public:
  OnednnLinear(const LinearCall& call, bool as_matmul) {
    const Type type = call.bf16 ? Type::bf16 : Type::f32;
    const Descriptor input({call.rows, call.in_features}, type, Layout::ab);
    const Descriptor output({call.rows, call.out_features}, type, Layout::ab);
    const Descriptor weight =
        as_matmul ? Descriptor({call.in_features, call.out_features}, type, Layout::ba)
                  : Descriptor({call.out_features, call.in_features}, type, Layout::ab);
    const Descriptor bias = as_matmul ? Descriptor({1, call.out_features}, Type::f32, Layout::ab)
                                      : Descriptor({call.out_features}, Type::f32, Layout::a);
    const Descriptor any_weight(weight.get_dims(), type, Layout::any);

    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(call.fast_math ? dnnl::fpmath_mode::bf16
                                              : dnnl::fpmath_mode::strict);
    dnnl::primitive_desc chosen;
    if (as_matmul) {
      chosen = dnnl::matmul::primitive_desc(engine_, input, any_weight, bias, output, attributes);
    } else {
      chosen = dnnl::inner_product_forward::primitive_desc(
          engine_, dnnl::prop_kind::forward_inference, input, any_weight, bias, output, attributes);
    }
    primitive_ = dnnl::primitive(chosen);
    detail = std::string(as_matmul ? "matmul " : "inner_product ") + chosen.impl_info_str();

    dnnl::memory plain(weight, engine_, call.weight);
    weights_ = allocate_weights(chosen.weights_desc().get_size());
    dnnl::memory reordered(chosen.weights_desc(), engine_, weights_.get());
    dnnl::reorder(plain, reordered).execute(stream_, plain, reordered);
    stream_.wait();

    bind(DNNL_ARG_SRC, {input, engine_, call.input});
    bind(DNNL_ARG_WEIGHTS, reordered);
    bind(DNNL_ARG_BIAS, {bias, engine_, call.bias});
    bind(DNNL_ARG_DST, {output, engine_, call.output});
    bind(DNNL_ARG_SCRATCHPAD, {chosen.scratchpad_desc(), engine_});
  }

  // Through the C interface, since the C++ one copies its arguments on each call.
  void run(std::int64_t calls) override {
    const int count = static_cast<int>(arguments_.size());
    for (std::int64_t call = 0; call < calls; ++call) {
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(primitive_.get(), stream_.get(), count, arguments_.data()),
          "could not execute a primitive");
    }
    stream_.wait();
  }

 private:
  void bind(int role, const dnnl::memory& memory) {
    memories_.push_back(memory);
    arguments_.push_back({role, memory.get()});
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::primitive primitive_;
  Block weights_{nullptr, std::free};
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace

BENCH_API const char* bench_onednn_version() {
  const dnnl_version_t& version = *dnnl_version();
  static const std::string text = std::to_string(version.major) + "." +
                                  std::to_string(version.minor) + "." +
                                  std::to_string(version.patch);
  return text.c_str();
}

BENCH_API Job* bench_onednn_linear(const LinearCall* call, bool as_matmul) {
  return make_job<OnednnLinear>(*call, as_matmul);
}

}  // namespace bench

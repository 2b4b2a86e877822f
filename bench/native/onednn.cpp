#include "onednn.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <string>

namespace bench {
namespace {

/// Treadle asks for huge pages for its packed weights, so oneDNN's get them too.
std::shared_ptr<void> allocate_weights(std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t whole_pages = bytes / huge_page * huge_page;
  std::shared_ptr<void> block(std::aligned_alloc(huge_page, whole_pages + huge_page), std::free);
  if (!block) throw std::bad_alloc();
  madvise(block.get(), whole_pages, MADV_HUGEPAGE);
  return block;
}

std::size_t bytes_in_pages(const dnnl::memory& memory) {
  constexpr std::size_t page = 4096;
  return (memory.get_desc().get_size() + page - 1) / page * page;
}

}  // namespace

// Through the C interface, since the C++ one copies its arguments on each call.
void OnednnJob::run(std::int64_t calls) {
  for (std::int64_t call = 0; call < calls; ++call) {
    for (const auto& [primitive, arguments] : stages_) {
      const int count = static_cast<int>(arguments.size());
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(primitive.get(), stream_.get(), count, arguments.data()),
          "could not execute a primitive");
    }
  }
  stream_.wait();
}

void OnednnJob::deliver() {
  for (auto& [plain, reordered, is_result] : copies_) {
    if (is_result) dnnl::reorder(reordered, plain).execute(stream_, reordered, plain);
  }
  stream_.wait();
}

dnnl::primitive_attr OnednnJob::default_attributes(Precision precision) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (precision == Precision::fast_math) attributes.set_fpmath_mode(dnnl::fpmath_mode::bf16);
  if (precision == Precision::integers) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 0);
  return attributes;
}

void OnednnJob::append(const dnnl::primitive_desc& chosen, Precision precision) {
  stages_.push_back({dnnl::primitive(chosen), {}});
  bind(DNNL_ARG_SCRATCHPAD, chosen.scratchpad_desc(), DNNL_MEMORY_ALLOCATE);
  if (precision == Precision::integers) {
    bind(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, {{1}, Type::f32, Layout::a}, &scale_);
  }
}

void OnednnJob::bind(int role, const Descriptor& descriptor, void* data) {
  stages_.back().arguments.push_back(
      {role, memories_.emplace_back(descriptor, engine_, data).get()});
}

void OnednnJob::bind_weights(int role, const Descriptor& plain, void* data,
                             const Descriptor& chosen) {
  bind(role, chosen, DNNL_MEMORY_NONE);
  copies_.push_back({{plain, engine_, data}, memories_.back()});
}

void OnednnJob::bind_input(int role, const Descriptor& plain, void* data,
                           const Descriptor& chosen) {
  if (chosen == plain) {
    bind(role, chosen, data);
  } else {
    bind_weights(role, plain, data, chosen);
  }
}

void OnednnJob::bind_result(int role, const Descriptor& plain, void* data,
                            const Descriptor& chosen) {
  bind_input(role, plain, data, chosen);
  if (chosen != plain) copies_.back().is_result = true;
}

bool OnednnJob::rebind(int role) {
  const auto& earlier = stages_.front().arguments;
  const auto found = std::ranges::find(earlier, role, &dnnl_exec_arg_t::arg);
  if (found == earlier.end()) return false;
  stages_.back().arguments.push_back(*found);
  return true;
}

void OnednnJob::run_first_stage_once() {
  OnednnJob::run(1);
  stages_.erase(stages_.begin());
}

void OnednnJob::reorder_weights() {
  std::size_t bytes = 0;
  for (const Copy& each : copies_) bytes += bytes_in_pages(each.reordered);
  block_ = allocate_weights(bytes);
  auto* next = static_cast<std::byte*>(block_.get());
  for (auto& [plain, reordered, is_result] : copies_) {
    reordered.set_data_handle(next);
    next += bytes_in_pages(reordered);
    dnnl::reorder(plain, reordered).execute(stream_, plain, reordered);
  }
  stream_.wait();
}

BENCH_API const char* bench_onednn_version() {
  const dnnl_version_t& version = *dnnl_version();
  static const std::string text = std::to_string(version.major) + "." +
                                  std::to_string(version.minor) + "." +
                                  std::to_string(version.patch);
  return text.c_str();
}

}  // namespace bench

// One pass over data: which algorithms its packed weights serve, and which of them a call takes.
#pragma once

#include <optional>
#include <variant>

#include "ops/conv/depthwise.hpp"
#include "ops/conv/direct.hpp"
#include "ops/conv/few_outputs.hpp"
#include "ops/conv/integer.hpp"
#include "ops/conv/winograd.hpp"
#include "treadle/conv.hpp"

namespace treadle {

/// The algorithms that a spec leaves open for a correlation. Only direct and Winograd go together.
/// One in int8 has none of these.
struct Candidates {
  Candidates(const Correlation& correlation, ConvAlgorithm algorithm, bool allows_winograd);

  /// Winograd falls back on them, even if the direct algorithm is no candidate.
  bool has_direct_weights() const { return direct || winograd; }

  bool depthwise = false;
  bool few_outputs = false;
  bool direct = false;
  bool winograd = false;
};

/// How `quantize` encodes a filter: not at all, if that would gain nothing.
Encoding quantized_encoding(Correlation correlation);

/// The weights of a call: packed, or else plain.
struct CallWeights {
  std::byte* packed = nullptr;
  const Filter* filter = nullptr;
  Matrix bias = {};
  GivenScales scales = {};
};

/// Packed weights are the bias, then the weights of each candidate, so that they serve any image.
/// Before Winograd's stands a line that says whether its guard has refused the filter. Integer
/// weights hold their bias themselves.
class Correlator {
 public:
  Correlator(const Correlation& correlation, ConvAlgorithm algorithm, bool allows_winograd);
  Correlator(const Correlator&) = delete;
  Correlator& operator=(const Correlator&) = delete;

  const Correlation& correlation() const { return correlation_; }

  Index packed_bytes() const { return packed_bytes_; }
  TeamNeeds pack_needs(int workers) const;
  void pack(Worker& worker, const CallWeights& plain, std::byte* data) const;

  /// For any layout and for either kind of weights.
  TeamNeeds needs_bound(const Extents& extents, int workers) const;

  /// A plan of one call. On plain weights, it first packs what its algorithm needs into scratch.
  class Call {
   public:
    Call(const Correlator& correlator, const Extents& extents, const Source& input,
         const Sink& output, const CallWeights& weights, int workers);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    const TeamNeeds& needs() const { return needs_; }
    /// Of its phase over the data.
    Index tiles() const;
    /// Whether Winograd takes the filter shows only once the call has run.
    const char* algorithm() const { return is_refused_ ? direct_name() : algorithm_; }
    const char* kernel() const { return is_refused_ ? correlator_.direct_.kernel().name : kernel_; }
    /// The tiles that Winograd has left to its fallback.
    Index tripped() const;

    void run(Worker& worker) const { run(worker, pass_.input.quantization); }
    /// For integers whose scale and zero point were not known to the plan.
    void run(Worker& worker, const Quantization& of_input) const;

    /// The packed weights that this worker starts with, if the call is a product.
    PrefetchRange first_weights(const Worker& worker) const;

    // For `Bands`, which takes calls on packed weights apart.
    const DataPass& pass() const { return pass_; }
    const Depthwise* packed_depthwise() const;
    std::optional<Product> packed_product() const;

   private:
    struct Pointwise {
      Product product;
      ProductPlan plan;
    };

    const char* direct_name() const;
    void plan_integers(const IntegerWeights& integers, const Extents& extents, int workers);
    /// A pointwise product, on the pass's packed weights and bias.
    Product placed(Product product, const DataPass& pass) const;
    /// Returns the bytes of the weights that it may read.
    Index plan_winograd(const WinogradKernels& form, const Extents& extents, int workers);
    void run_winograd(Worker& worker, const Winograd& winograd, DataPass pass) const;

    const Correlator& correlator_;
    CallWeights weights_;
    DataPass pass_;
    std::optional<WinogradWeights> own_planes_;  ///< Only those of the chosen form.
    std::variant<std::monostate, Pointwise, Direct, FewOutputs, Depthwise, Winograd, IntegerConv>
        plan_;
    std::optional<Direct> if_refused_;  ///< For a filter that Winograd's guard turns down.
    mutable bool is_refused_ = false;
    const char* algorithm_ = "none";
    const char* kernel_ = "fma";
    TeamNeeds needs_;
    Index bias_offset_ = 0;
  };

 private:
  Index channels() const { return correlation_.groups * correlation_.outputs; }
  Index bias_bytes() const { return integers_ ? 0 : round_up(channels() * 4, cache_line_bytes); }
  void pack_bias(Worker& worker, const Matrix& bias, std::byte* data) const;

  bool& is_refused(std::byte* packed) const {
    return *reinterpret_cast<bool*>(packed + winograd_offset_ - cache_line_bytes);
  }
  /// Null if another algorithm is cheaper.
  const WinogradKernels* choose_winograd(const Extents& extents, bool packs) const;

  Correlation correlation_;
  Candidates candidates_;
  std::optional<IntegerWeights> integers_;
  DirectWeights direct_;
  FewOutputsWeights few_outputs_;
  DepthwiseWeights depthwise_;
  std::optional<WinogradWeights> winograd_;
  Index winograd_offset_;
  Index packed_bytes_;
};

}  // namespace treadle

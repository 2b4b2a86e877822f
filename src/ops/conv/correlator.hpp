// One pass over data: which algorithms its packed weights serve, and which of them a call takes.
#pragma once

#include <optional>
#include <variant>

#include "ops/conv/depthwise.hpp"
#include "ops/conv/direct.hpp"
#include "ops/conv/last_layer.hpp"
#include "ops/conv/winograd.hpp"
#include "treadle/conv.hpp"

namespace treadle {

/// The algorithms that a spec leaves open for a correlation. Only direct and Winograd go together.
struct Candidates {
  Candidates(const Correlation& correlation, ConvAlgorithm algorithm, bool allows_winograd);

  bool depthwise;
  bool last_layer;
  bool direct;
  bool winograd;
};

/// The weights of a call: packed, or else plain.
struct CallWeights {
  std::byte* packed = nullptr;
  const Filter* filter = nullptr;
  Matrix bias = {};
};

/// Packed weights are the bias, then the weights of each candidate, so that they serve any image.
class Correlator {
 public:
  Correlator(const Correlation& correlation, ConvAlgorithm algorithm, bool allows_winograd);
  Correlator(const Correlator&) = delete;
  Correlator& operator=(const Correlator&) = delete;

  const Correlation& correlation() const { return correlation_; }

  Index packed_bytes() const { return packed_bytes_; }
  TeamNeeds pack_needs(int workers) const;
  void pack(Worker& worker, const Filter& filter, const Matrix& bias, std::byte* data) const;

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
    const char* algorithm() const { return algorithm_; }
    const char* kernel() const { return kernel_; }

    void run(Worker& worker) const;

    /// The packed weights that this worker starts with, if the call is a product.
    Stretch first_weights(const Worker& worker) const;

    // For `Bands`, which takes calls on packed weights apart.
    const DataPass& pass() const { return pass_; }
    const Depthwise* packed_depthwise() const;
    std::optional<Product> packed_product() const;

   private:
    struct Pointwise {
      Product product;
      ProductPlan plan;
    };

    const Correlator& correlator_;
    CallWeights weights_;
    DataPass pass_;
    std::optional<WinogradWeights> own_planes_;  ///< Only those of the chosen form.
    std::variant<std::monostate, Pointwise, Direct, LastLayer, Depthwise, Winograd> plan_;
    const char* algorithm_ = "none";
    const char* kernel_ = "fma";
    TeamNeeds needs_;
    Index bias_offset_ = 0;
  };

 private:
  Index channels() const { return correlation_.groups * correlation_.outputs; }
  Index bias_bytes() const { return round_up(channels() * 4, cache_line_bytes); }
  void pack_bias(Worker& worker, const Matrix& bias, std::byte* data) const;

  /// Null if another algorithm is cheaper.
  const WinogradKernels* choose_winograd(const Extents& extents, bool packs) const;

  Correlation correlation_;
  Candidates candidates_;
  DirectWeights direct_;
  LastLayerWeights last_layer_;
  DepthwiseWeights depthwise_;
  std::optional<WinogradWeights> winograd_;
  Index winograd_offset_;
  Index packed_bytes_;
};

}  // namespace treadle

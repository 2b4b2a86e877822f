// The short-time Fourier transform, as a strided convolution with the Fourier basis.
#include <cmath>
#include <numbers>

#include "onnx/operators.hpp"

namespace treadle::onnx {
namespace {

/// The basis grows with its square.
constexpr Index most_frame_length = 4096;

/// Of `turns` whole turns in `parts`. It is exactly 0 at half a turn, so that real bins stay real.
double sine(Index turns, Index parts) {
  const Index rest = turns % parts;
  return 2 * rest == parts ? 0 : std::sin(2 * std::numbers::pi * double(rest) / double(parts));
}

/// [the real and imaginary part of each bin, the signal's one or two parts, length]
Expr fourier_basis(Builder& builder, Index bins, Index parts, Index length) {
  std::vector<double> basis;
  basis.reserve(2 * bins * parts * length);
  for (Index row = 0; row < 2 * bins; ++row) {
    for (Index part = 0; part < parts; ++part) {
      // Each factor is the cosine, a quarter of a turn earlier or later.
      const Index quarters = 1 + (row % 2) + (3 * part);
      for (Index at = 0; at < length; ++at)
        basis.push_back(sine((4 * (row / 2) * at) + (quarters * length), 4 * length));
    }
  }
  return builder.constant(DataType::f32, {2 * bins, parts, length}, basis);
}

Expr stft(Call& c) {
  // Some exporters leave out the last axis of a real signal.
  const Expr signal = c[0].rank() == 2 ? unsqueeze(c[0], 2) : c[0];
  if (!is_float(signal.type())) refuse("the signal must be f32, f16 or bf16");
  const Index parts = signal.rank() == 3 ? signal.size(2).fixed() : 0;
  if (parts != 1 && parts != 2)
    fail("signal has shape ", hints_of(c[0].shape()), ", expected [batch, length, 1 or 2]");
  const Index step = c.read_one(c[1]).fixed();
  const Expr window = c.optional(2);
  const Index length = (c.optional(3) ? c.read_one(c[3])
                        : window      ? window.size(0)
                                      : signal.size(1))
                           .fixed();
  if (length < 1 || length > most_frame_length)
    refuse("the frames have ", length, " samples, expected 1 to ", most_frame_length);
  if (window && product(window.shape()).fixed() != length)
    fail("window has shape ", hints_of(window.shape()), ", expected [", length, "]");

  const Index bins = c.integer("onesided", 1) != 0 ? (length / 2) + 1 : length;
  const Expr basis = fourier_basis(c.builder(), bins, parts, length);
  const ConvSpec spec{
      .in_channels = parts, .out_channels = 2 * bins, .kernel = {length}, .stride = {step}};
  const Expr spectra = transpose(c.builder().add(
      ConvOp{spec}, {transpose(cast(signal, DataType::f32)),
                     window ? basis * cast(window, DataType::f32) : basis, Expr()}));
  return cast(reshape(spectra, {spectra.size(0), spectra.size(1), bins, 2}), signal.type());
}

constexpr Operator signal_table[] = {{"STFT", stft, "onesided"}};

}  // namespace

Operators signal_operators() { return signal_table; }

}  // namespace treadle::onnx

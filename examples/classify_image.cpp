// Prints the likeliest classes of a picture, by any ONNX classifier that was trained on ImageNet.
//
//   classify_image MODEL.onnx PICTURE.ppm [LABELS.txt]
//
// The picture is a binary PPM, as `convert photo.jpg photo.ppm` writes. A label is one line.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include <treadle/treadle.hpp>

using treadle::Index;

constexpr Index colours = 3;

struct Picture {
  Index width = 0;
  Index height = 0;
  Index brightest = 0;
  std::vector<unsigned char> bytes;  // Row by row, with each pixel's colours together.
};

Index read_header_number(std::istream& file) {
  while ((file >> std::ws).peek() == '#') {
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  Index number = 0;
  file >> number;
  return number;
}

Picture read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  const bool is_ppm = file.get() == 'P' && file.get() == '6';
  Picture picture{read_header_number(file), read_header_number(file), read_header_number(file), {}};
  constexpr Index longest_side = 16384;
  if (!is_ppm || std::min({picture.width, picture.height, picture.brightest}) < 1 ||
      std::max(picture.width, picture.height) > longest_side || picture.brightest > 255) {
    throw std::runtime_error(path + " is no binary PPM of 8 bits and up to 16384 pixels a side");
  }
  picture.bytes.resize(picture.width * picture.height * colours);
  file.ignore().read(reinterpret_cast<char*>(picture.bytes.data()), std::ssize(picture.bytes));
  if (!file) throw std::runtime_error(path + " is cut short");
  return picture;
}

/// Averages the picture's central square down to that size, and normalises it as training did.
std::vector<float> prepare(const Picture& picture, Index height, Index width) {
  constexpr std::array means = {0.485, 0.456, 0.406};
  constexpr std::array deviations = {0.229, 0.224, 0.225};
  const Index side = std::min(picture.width, picture.height);
  std::vector<float> values;
  for (Index y = 0; y < height; ++y) {
    const Index top = (picture.height - side) / 2 + y * side / height;
    const Index rows = std::max<Index>((y + 1) * side / height - y * side / height, 1);
    for (Index x = 0; x < width; ++x) {
      const Index left = (picture.width - side) / 2 + x * side / width;
      const Index columns = std::max<Index>((x + 1) * side / width - x * side / width, 1);
      for (Index colour = 0; colour < colours; ++colour) {
        double sum = 0;
        for (Index i = 0; i < rows * columns; ++i) {
          const Index pixel = (top + i / columns) * picture.width + left + i % columns;
          sum += picture.bytes[pixel * colours + colour];
        }
        const double brightness = sum / static_cast<double>(rows * columns * picture.brightest);
        values.push_back(static_cast<float>((brightness - means[colour]) / deviations[colour]));
      }
    }
  }
  return values;
}

std::vector<float> scores_of(const treadle::Model& model, const Picture& picture) {
  if (model.inputs().size() != 1 || model.inputs()[0].shape.size() != 4) {
    throw std::runtime_error("the model must have one input, of [batch, 3, height, width]");
  }
  const auto size_of = [&](int axis) {
    const Index size = model.inputs()[0].shape[axis].size;
    return size < 0 ? 224 : size;
  };
  const Index height = size_of(2);
  const Index width = size_of(3);
  const std::vector<float> pixels = prepare(picture, height, width);

  // Strides describe the pixels as they lie, with their colours together.
  treadle::Session session(model);
  const auto outputs =
      session.run({{pixels.data(), {1, colours, height, width}, {0, 1, width * colours, colours}}});
  if (outputs.empty() || outputs[0].type != treadle::DataType::f32) {
    throw std::runtime_error("the model's first output must hold scores in f32");
  }
  Index classes = 1;
  for (const Index size : outputs[0].shape) classes *= size;
  const auto* scores = static_cast<const float*>(outputs[0].data);
  return {scores, scores + classes};
}

std::vector<std::string> read_labels(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path);
  std::vector<std::string> labels;
  for (std::string line; std::getline(file, line);) labels.push_back(line);
  return labels;
}

void print_likeliest(const std::vector<float>& scores, const std::vector<std::string>& labels) {
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const Index shown = std::min<Index>(std::ssize(order), 5);
  std::ranges::partial_sort(order, order.begin() + shown, std::greater(),
                            [&](std::size_t i) { return scores[i]; });
  const auto weight = [&](std::size_t i) { return std::exp(double{scores[i]} - scores[order[0]]); };
  double total = 0;
  for (const std::size_t i : order) total += weight(i);
  order.resize(shown);
  for (const std::size_t i : order) {
    const std::string label = i < labels.size() ? labels[i] : "class " + std::to_string(i);
    std::printf("%5.1f%% %s\n", 100 * weight(i) / total, label.c_str());
  }
}

int main(int argc, char** argv) {
  try {
    if (argc != 3 && argc != 4) {
      throw std::runtime_error("expected the arguments MODEL.onnx PICTURE.ppm [LABELS.txt]");
    }
    const treadle::Model model = treadle::Model::load(argv[1]);
    print_likeliest(scores_of(model, read_ppm(argv[2])),
                    argc == 4 ? read_labels(argv[3]) : std::vector<std::string>());
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "classify_image: %s\n", error.what());
    return EXIT_FAILURE;
  }
}

// What the tests of the C interface share.
#pragma once

#include <deque>
#include <memory>

#include <gtest/gtest.h>

#include "support/tensor.hpp"
#include "treadle/treadle.h"

// In C, a field that is left out is zero, which is its default.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define EXPECT_OK(call) EXPECT_EQ(call, TREADLE_OK) << treadle_error_message()

namespace treadle::test {

template <class Struct>
Struct sized(Struct fields) {
  fields.struct_size = sizeof fields;
  return fields;
}

/// Describes tensors to C, for as long as both it and they live.
class CTensors {
 public:
  treadle_tensor* operator()(const Tensor& tensor) {
    const TensorView& view = tensor.view();
    return &described_.emplace_back(treadle_tensor{
        sizeof(treadle_tensor), view.data,
        std::array{TREADLE_F32, TREADLE_BF16, TREADLE_F16, TREADLE_S8, TREADLE_U8, TREADLE_S32,
                   TREADLE_S16, TREADLE_S64, TREADLE_U16, TREADLE_U32, TREADLE_U64, TREADLE_F64,
                   TREADLE_BOOL}[static_cast<int>(view.type)],
        view.shape.rank(), view.shape.begin(), view.strides.begin()});
  }

 private:
  std::deque<treadle_tensor> described_;
};

template <class Spec, class Handle>
auto created(treadle_status (*create)(const Spec*, Handle**), void (*destroy)(Handle*),
             const Spec& fields) {
  const Spec spec = sized(fields);
  Handle* handle = nullptr;
  EXPECT_OK(create(&spec, &handle));
  return std::unique_ptr<Handle, void (*)(Handle*)>(handle, destroy);
}

}  // namespace treadle::test

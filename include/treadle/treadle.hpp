// All of Treadle's C++ interface.
#pragma once

#include "treadle/attention.hpp"
#include "treadle/context.hpp"
#include "treadle/conv.hpp"
#include "treadle/elementwise.hpp"
#include "treadle/embedding.hpp"
#include "treadle/error.hpp"
#include "treadle/linear.hpp"
#include "treadle/matmul.hpp"
#include "treadle/model.hpp"
#include "treadle/norm.hpp"
#include "treadle/pool.hpp"
#include "treadle/rnn.hpp"
#include "treadle/runtime.hpp"
#include "treadle/softmax.hpp"
#include "treadle/tensor.hpp"

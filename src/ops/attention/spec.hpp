#pragma once

namespace treadle {

/// output = input * cosines + concat(-second half, first half) * sines, along the last of four
/// axes. The cosines and sines broadcast to the input's shape along the others. If both
/// halves have the same angles, they may be half as long.
struct RotarySpec {};

}  // namespace treadle

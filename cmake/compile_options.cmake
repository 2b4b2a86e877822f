# Applies the project's language level, warnings and floating-point rules to one target.
function(treadle_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON
    UNITY_BUILD OFF)
  # Every FMA is written out, so that all tile variants of a kernel round alike.
  target_compile_options(${target} PRIVATE -ffp-contract=off)
  # Warnings are for those who work on Treadle. Their analyses take a twentieth of a build.
  if(TREADLE_WERROR)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Werror)
  endif()
  # Up to 512 MiB, g++ need not stop to collect its garbage.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)
endfunction()

# Only the kernels are compiled with ISA flags: an object library for each ISA, and in it a unit for
# each family of kernels. This builds what src/kernels/isa_list.cmake lists, and tells C++ of it.

function(add_isa_library isa units flags)
  list(TRANSFORM units REPLACE ".+" "kernels/units/\\0.cpp")
  set(target treadle_isa_${isa})
  add_library(${target} OBJECT ${units})
  treadle_compile_options(${target})
  target_include_directories(${target} PRIVATE ${include_directories})
  target_compile_definitions(${target} PRIVATE
    TREADLE_ISA=${isa} TREADLE_ISA_HEADER="kernels/isa/${isa}.hpp")
  # g++'s scheduling before register allocation hoists loads until the tile's sums spill.
  target_compile_options(${target} PRIVATE
    ${flags} -fno-exceptions -fno-math-errno $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endfunction()

# Usage: add_isa(NAME ON PROCESSORS NEEDS FEATURE... UNITS UNIT... FLAGS FLAG...)
# A sanitizer's build names the ISAs that it does not run in TREADLE_OMITTED_ISAS.
macro(add_isa isa)
  cmake_parse_arguments(arg "" "ON" "NEEDS;UNITS;FLAGS" ${ARGN})
  list(TRANSFORM arg_NEEDS PREPEND " | feature::")
  string(JOIN "" features 0 ${arg_NEEDS})
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(${arg_ON})$" AND NOT "${isa}" IN_LIST TREADLE_OMITTED_ISAS)
    add_isa_library(${isa} "${arg_UNITS}" "${arg_FLAGS}")
    list(APPEND TREADLE_ISAS ${isa})
    list(APPEND objects $<TARGET_OBJECTS:treadle_isa_${isa}>)
    list(JOIN arg_UNITS ", add_" adders)
    string(APPEND isa_units "namespace ${isa} {\nAddKernels add_${adders};\n"
      "constexpr AddKernels* units[] = {add_${adders}};\n}\n")
    string(APPEND isa_entries "    {\"${isa}\", ${features}, ${isa}::units},\n")
  else()
    string(APPEND isa_entries "    {\"${isa}\", ${features}, {}},\n")
  endif()
endmacro()

set(TREADLE_ISAS)
set(isa_units)
set(isa_entries)
include(${PROJECT_SOURCE_DIR}/src/kernels/isa_list.cmake)
configure_file(kernels/isa_entries.cpp.in isa_entries.cpp @ONLY)

# These are unrolled and vectorised by hand. g++'s attempts at more take a fifth of their time.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(by_hand -fno-tree-vectorize -fno-split-loops -fno-gcse -fno-ipa-cp-clone -fno-ipa-icf)
  if(avx2 IN_LIST TREADLE_ISAS) # Every core that has it reorders instructions by itself.
    list(APPEND by_hand -fno-schedule-insns2)
  endif()
  set_property(SOURCE kernels/units/convolution.cpp kernels/units/vdpbf16ps.cpp
    PROPERTY COMPILE_OPTIONS ${by_hand})
  set_property(SOURCE kernels/units/contraction.cpp kernels/units/byte_pairs.cpp
      kernels/units/narrow_tiles.cpp kernels/units/tile_products.cpp kernels/units/vpdpbusd.cpp
      kernels/units/vpmaddwd.cpp
    PROPERTY COMPILE_OPTIONS ${by_hand} -fno-unswitch-loops -fno-thread-jumps -fno-split-paths)
endif()
if(TREADLE_SIMDE)
  set_source_files_properties(platform/cpu_features.cpp PROPERTIES COMPILE_DEFINITIONS TREADLE_SIMDE)
endif()

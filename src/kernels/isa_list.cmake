# The one list of ISAs. Each is preferred to those before it, and enters the kernels of its units in
# the order given: contraction kernels borrow the epilogue's conversions.
set(all_families epilogue contraction convolution attention vector quantization four_bits pooling
  normalization)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx_vnni_flags ${avx2_flags} -mavxvnni)
set(vnni_flags ${avx512_flags} -mavx512vnni)
set(bf16_flags ${avx512_flags} -mavx512bf16)
if(TREADLE_SIMDE) # For tests only: every later ISA's kernels on a CPU that has just AVX2.
  set(avx512_flags ${avx2_flags} -Og -Wno-psabi -DTREADLE_SIMDE
    -isystem${PROJECT_SOURCE_DIR}/tests/cpp/simde)
  set(avx_vnni_flags ${avx512_flags})
  set(vnni_flags ${avx512_flags})
  set(bf16_flags ${avx512_flags})
endif()
set(x86 "x86_64|AMD64")
set(arm "aarch64|arm64")

# Few CPUs have nothing better than this, so it is built for a short compile.
add_isa(portable ON ".*" UNITS ${all_families} byte_pairs FLAGS $<$<NOT:$<CONFIG:Debug>>:-O1>)
add_isa(avx2 ON ${x86} NEEDS avx2 UNITS ${all_families} narrow_tiles vpmaddwd FLAGS ${avx2_flags})
add_isa(avx_vnni ON ${x86} NEEDS avx2 avx_vnni UNITS vpdpbusd FLAGS ${avx_vnni_flags})
add_isa(avx512 ON ${x86} NEEDS avx2 avx512 UNITS ${all_families} narrow_tiles vpmaddwd
  FLAGS ${avx512_flags})
add_isa(avx512_vnni ON ${x86} NEEDS avx2 avx512 avx512_vnni UNITS vpdpbusd FLAGS ${vnni_flags})
add_isa(avx512_bf16 ON ${x86} NEEDS avx2 avx512 avx512_bf16 UNITS vdpbf16ps FLAGS ${bf16_flags})
add_isa(amx ON ${x86} NEEDS avx2 avx512 avx512_vnni avx512_bf16 amx UNITS tile_products
  FLAGS ${vnni_flags})
add_isa(neon ON ${arm} NEEDS neon UNITS ${all_families} byte_pairs)
add_isa(neon_dot ON ${arm} NEEDS neon neon_dot UNITS sdot FLAGS -march=armv8.2-a+dotprod)
add_isa(neon_i8mm ON ${arm} NEEDS neon neon_i8mm UNITS smmla FLAGS -march=armv8.2-a+i8mm)
add_isa(neon_bf16 ON ${arm} NEEDS neon neon_bf16 UNITS bfmmla FLAGS -march=armv8.2-a+bf16)

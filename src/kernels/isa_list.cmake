# The one list of ISAs. Each is preferred to those before it, and enters the kernels of its units in
# the order given: contraction kernels borrow the epilogue's conversions.
set(all_families epilogue contraction convolution vector)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(bf16_flags ${avx512_flags} -mavx512bf16)
if(TREADLE_SIMDE) # For tests only: the AVX-512 kernels on a CPU that has just AVX2.
  set(avx512_flags ${avx2_flags} -Og -Wno-psabi -isystem${PROJECT_SOURCE_DIR}/tests/cpp/simde)
  set(bf16_flags ${avx512_flags})
endif()
set(x86 "x86_64|AMD64")
set(arm "aarch64|arm64")

# Few CPUs have nothing better than this, so it is built for a short compile.
add_isa(portable ON ".*" UNITS ${all_families} FLAGS $<$<NOT:$<CONFIG:Debug>>:-O1>)
add_isa(avx2 ON ${x86} NEEDS avx2 UNITS ${all_families} FLAGS ${avx2_flags})
add_isa(avx512 ON ${x86} NEEDS avx2 avx512 UNITS ${all_families} FLAGS ${avx512_flags})
add_isa(avx512_bf16 ON ${x86} NEEDS avx2 avx512 avx512_bf16 UNITS vdpbf16ps FLAGS ${bf16_flags})
add_isa(neon ON ${arm} NEEDS neon UNITS ${all_families})
add_isa(neon_bf16 ON ${arm} NEEDS neon neon_bf16 UNITS bfmmla FLAGS -march=armv8.2-a+bf16)

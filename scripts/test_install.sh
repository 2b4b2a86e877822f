#!/usr/bin/env bash
# Uses Treadle as a C or C++ project would: installed shared, installed static, and vendored. The
# library's flags are those of the `test` preset, so that ccache has its objects.
source "$(dirname "$0")/common.sh"
source tests/cpp/scripts/expect.sh
need_preset release
need_packages pkgconf

root=$PWD/build/install
rm -rf "$root" "$root"-*
mkdir -p "$root"
c99=(gcc -std=c99 -pedantic -Wall -Wextra -Wpadded -Werror)

# Usage: build SOURCE FOLDER [CMAKE_OPTION...]
build() {
  cmake -S "$1" -B "$2" -G Ninja --no-warn-unused-cli "${@:3}" >/dev/null
  cmake --build "$2" -- --quiet
}

# Usage: install_library NAME [CMAKE_OPTION...]. The tree is then moved, as a package's would be.
install_library() {
  build . "$root-$1" -DTREADLE_WERROR=ON -DCMAKE_INSTALL_LIBDIR=lib "${@:2}"
  cmake --install "$root-$1" --strip --prefix "$root/staging" >/dev/null
  mv "$root/staging" "$root/$1"
  export CMAKE_PREFIX_PATH=$root/$1 PKG_CONFIG_PATH=$root/$1/lib/pkgconfig
}

needed() {
  readelf --dynamic "$1" | grep -oP 'NEEDED.*\[\K[^]]*' | paste -sd ' '
}

echo "== Shared"
install_library shared
expect "The build type" "$(grep ^CMAKE_BUILD_TYPE: "$root-shared/CMakeCache.txt")" '.*=Release'
bytes=$(stat --dereference --format %s "$root/shared/lib/libtreadle.so")
echo "The stripped library has $bytes bytes"
expect "Its whole megabytes" $((bytes / 1000000)) '[0-7]'

build examples "$root/examples"
for example in shared_operators host_pool streaming_lstm; do "$root/examples/$example"; done
python3 tests/install/write_classifier.py "$root"
classify=("$root/examples/classify_image" "$root/colours.onnx")
classes=$("${classify[@]}" "$root/picture.ppm" "$root/colours.txt" | xargs)
expect "The picture's classes" "$classes" '85\.7% green 11\.5% blue 2\.8% red'
head --bytes 100 "$root/picture.ppm" >"$root/short.ppm"
expect "A damaged picture" "$("${classify[@]}" "$root/short.ppm" 2>&1 || echo "status $?")" \
  $'.* is cut short\nstatus 1'
expect "What a program needs" "$(needed "$root/examples/host_pool")" '.*libtreadle\.so\.0 .*'

read -ra flags <<<"$(pkg-config --cflags --libs treadle) -Wl,-rpath,$root/shared/lib"
"$CXX" -std=c++20 tests/cpp/probe.cpp "${flags[@]}" -o "$root/probe"
"$root/probe"
sed -n '/^```cpp$/,/^```$/{/```/!p}' README.md >"$root/readme.cpp"
"$CXX" -std=c++20 "$root/readme.cpp" "${flags[@]}" -o "$root/readme"
"$root/readme"
"${c99[@]}" examples/streaming_lstm.c tests/install/count_allocations.c "${flags[@]}" -lm \
  -Wl,--wrap=treadle_rnn_forward,--wrap=treadle_rnn_destroy -o "$root/counted"
counts=$("$root/counted")
# The example itself allocates twice, so more than that shows that the library's are counted.
expect "The streaming example" "$counts" 'Allocations: [0-9]{2,} at start-up, 0 in 200 steps.*'
sed -n '/^```cpp$/,/^```$/{/```/!p}' docs/embedding.md >"$root/guide.cpp"
"$CXX" -std=c++20 -shared -fPIC "$root/guide.cpp" "${flags[@]}" -Wl,--no-undefined -o "$root/guide.so"
sed -n '/^```c$/,/^```$/{/```/!p}' docs/embedding.md >"$root/guide.c"
"${c99[@]}" -shared -fPIC "$root/guide.c" "${flags[@]}" -Wl,--no-undefined -o "$root/guide.so"

echo "== Static, from C"
install_library static -DBUILD_SHARED_LIBS=OFF
expect "The libraries" "$(ls "$root/static/lib" | paste -sd ' ')" 'cmake libtreadle\.a pkgconfig'
build tests/install/c_only "$root/c_only"
"$root/c_only/streaming_lstm"
read -ra flags <<<"$(pkg-config --static --cflags --libs treadle)"
"${c99[@]}" examples/streaming_lstm.c "${flags[@]}" -o "$root/streaming_lstm"
"$root/streaming_lstm"

echo "== Vendored, without OpenMP"
build tests/install/host "$root-host" -DTREADLE_WERROR=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
"$root-host/host_pool"
expect "OpenMP among its libraries" "$(needed "$root-host/host_pool" | sed -n '/omp/p')" ''
commands=$(grep '"command"' "$root-host/compile_commands.json")
expect "The kernels' flags" "$(grep -m1 units/vector.cpp <<<"$commands")" '.* -O3 .*'
expect "The host's flags" "$(grep host_pool.cpp <<<"$commands")" \
  '.* -I[^ ]*/include -std=gnu\+\+20 -o .*'
cmake --install "$root-host" --prefix "$root/prefix" >/dev/null
expect "What the host installs" "$(find "$root/prefix" -type f -printf %P)" bin/host_pool

cmake -B "$root-host" -S tests/install/host -DCMAKE_CXX_FLAGS=-ffast-math >/dev/null
expect "The kernels' flags in a host with fast-math" \
  "$(grep -m1 '"command".*units/vector.cpp' "$root-host/compile_commands.json")" \
  '.* -ffast-math .* -fno-fast-math .*'

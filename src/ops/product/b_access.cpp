#include "ops/product/b_access.hpp"

#include <cstdlib>

#include "ops/product/blocking.hpp"

namespace treadle {
namespace {

/// The columns of a tile of dot products, and the rows that always suit one.
constexpr Index dot_tile_side = 4;
constexpr Index one_tile_rows = few_rows / 2;

/// Dot products spare the packing of B, and pay for adding up the lanes of each result.
bool prefers_dots(const ContractionKernel& tiles, const Product& product) {
  if (product.b.row_stride != 1 || product.depth < tiles.lanes) return false;
  if (product.columns <= dot_tile_side) return true;
  // Narrow instructions multiply twice as fast as dot products do, so packing repays itself sooner.
  const Index most_rows = tiles.multiplies_in_f32() ? 2 * few_rows : one_tile_rows;
  constexpr Index least_depth_per_row = 16;
  return product.rows <=
         smaller(most_rows, larger(dot_tile_side, product.depth / least_depth_per_row));
}

/// Narrow tiles need a copy of B, which costs as much as about this many rows of a whole panel.
bool repays_narrow_copy(const ContractionKernel& narrow, const ContractionKernel& tiles,
                        const Product& product) {
  constexpr Index copy_rows = 6;
  const auto cost = [&](const ContractionKernel& kernel) {
    return instructions_per_row(kernel, product.depth, product.columns);
  };
  const bool spares_lanes =
      round_up(product.columns, narrow_columns) < round_up(product.columns, tiles.lanes);
  return spares_lanes && product.a.column_stride == 1 && product.rows > few_rows &&
         product.rows * (cost(tiles) - cost(narrow)) > copy_rows * cost(tiles);
}

/// The last rows of a plain B, from which whole vectors would run past its end.
Index rows_near_end(const Product& product, Index lanes) {
  const Index past = round_up(product.columns, lanes) - product.columns;
  if (past == 0) return 0;
  return product.b.row_stride > 0 ? ceil_div(past, product.b.row_stride) : product.depth;
}

/// Whether whole vectors can be read from B's rows, or from so many that the others cost little.
bool has_readable_rows(const Product& product, Index lanes) {
  // For more rows, a copy costs little and aligns the vectors.
  const bool is_followed = product.b_is_followed && product.rows <= many_rows;
  return is_followed || rows_near_end(product, lanes) == 0 || rows_to_stage(product, lanes) > 0;
}

/// Whether B's rows stay in the cache as they lie, for as long as this many rows of A need them.
bool stays_cached_in_place(const Product& product) {
  constexpr Index adjacent_row_bytes = 4 * cache_line_bytes;
  constexpr Index l1_bytes = 32 * kib;
  const Index row_bytes = std::abs(product.b.row_bytes());
  if (row_bytes <= adjacent_row_bytes || row_bytes * product.depth <= l1_bytes) return true;
  // Rows that are a multiple of 1 KiB apart fall into so few sets that L2 cannot keep a block.
  return product.rows <= (row_bytes % kib == 0 ? few_rows : many_rows);
}

KernelChoice choose_for_packed(const KernelTable& kernels, const Product& product) {
  const ContractionKernel& own = product.packed.kernel();
  if (own.b.coding == Coding::block_scaled) {
    if (own.widen_b != nullptr && product.rows > 2 * own.tile_rows)
      return {kernels.select(), BAccess::widened};
    return {own, BAccess::packed};
  }
  const bool widens = !own.is_dot() && own.b.type != own.a.type;
  // Only f32 has the tall tiles that few columns need.
  const bool prefers_f32 = !kernels.widens_for_free || product.columns < own.b.width;
  if (widens && prefers_f32 && product.rows > many_rows)
    return {kernels.select(), BAccess::widened};
  return {own, BAccess::packed};
}

KernelChoice choose_for_plain(const KernelTable& kernels, const Product& product) {
  const ContractionKernel& tiles = kernels.select({.math = product.math});
  const DataType b_type = product.b.type;
  const bool rounds_b = needs_rounding(b_type, rounding_of(product.math));
  if (prefers_dots(tiles, product)) {
    const DataType rounding = rounds_b ? rounding_of(product.math) : DataType::f32;
    const ContractionKernel* dots = kernels.contractions.find(
        {.form = KernelForm::dots, .b_type = b_type, .b_rounding = rounding});
    if (dots != nullptr) return {*dots, BAccess::in_place};
  }
  const ContractionKernel& narrow =
      select_tiles(kernels, {.math = product.math}, product.depth, product.columns);
  if (&narrow != &tiles && repays_narrow_copy(narrow, tiles, product)) {
    return {narrow, BAccess::staged};
  }
  const bool has_rows =
      product.b.column_stride == 1 && !rounds_b && has_readable_rows(product, tiles.lanes);
  const bool stays_in_place = product.rows <= one_tile_rows ||
                              (tiles.multiplies_in_f32() && stays_cached_in_place(product));
  if (has_rows && stays_in_place) return {kernels.select({.b_type = b_type}), BAccess::in_place};
  return {tiles, BAccess::staged};
}

}  // namespace

const ContractionKernel& kernel_for_packing(const KernelTable& kernels, Math math,
                                            DataType weight_type, KernelForm form) {
  const DataType rounding = rounding_of(math);
  return kernels.select(
      {.form = form, .math = math, .b_type = rounding == DataType::f32 ? weight_type : rounding});
}

Index instructions_per_row(const ContractionKernel& kernel, Index depth, Index columns,
                           Index terms) {
  const Index groups = terms * ceil_div(depth, kernel.b.group);
  const bool is_narrow = kernel.form == KernelForm::narrow_tiles;
  const Index vectors = ceil_div(columns, is_narrow ? narrow_columns : kernel.lanes);
  // A tile of one vector waits for its loads. A narrow one also has too few chains of additions.
  const Index products = vectors * groups + (vectors > 1 ? 0 : groups / (is_narrow ? 2 : 4));
  if (!is_narrow) return products;
  const Index starting_terms = 2 * (terms - 1) + (depth % kernel.b.group != 0 ? terms : 0);
  const Index panels = ceil_div(columns, kernel.lanes);
  const Index adding_up_lanes = vectors + panels * kernel.b.group;
  return products + panels * starting_terms + adding_up_lanes;
}

bool suits_dots(const ContractionKernel& tiles, Index depth, Index columns) {
  constexpr Index adding_up_lanes = 4;
  const Index by_dots = (columns == 1 ? 1 : round_up(columns, dot_tile_side)) *
                        (ceil_div(depth, tiles.lanes) + adding_up_lanes);
  // Dots load more for each multiply-add, so they have to spare a fifth.
  return 5 * by_dots < 4 * instructions_per_row(tiles, depth, columns);
}

const ContractionKernel& select_tiles(const KernelTable& kernels, const KernelQuery& query,
                                      Index depth, Index columns, Index terms) {
  const ContractionKernel& tiles = kernels.select(query);
  // On more columns, a single row would have more chains of additions in the usual tiles.
  if (!tiles.multiplies_in_f32() || columns >= Index{4} * tiles.lanes) return tiles;
  const ContractionKernel* narrow = kernels.contractions.find({.form = KernelForm::narrow_tiles});
  if (narrow == nullptr) return tiles;
  // They have more tiles to set up, so they have to spare a tenth.
  const bool pays = 10 * instructions_per_row(*narrow, depth, columns, terms) <
                    9 * instructions_per_row(tiles, depth, columns, terms);
  return pays ? *narrow : tiles;
}

KernelChoice choose_kernel(const KernelTable& kernels, const Product& product) {
  return product.packed ? choose_for_packed(kernels, product) : choose_for_plain(kernels, product);
}

Index rows_to_stage(const Product& product, Index lanes) {
  constexpr Index cost_in_vectors = 32;
  const Index staged = rows_near_end(product, lanes);
  const Index spared_rows = product.depth - staged - 2 * product.rows;
  return spared_rows * ceil_div(product.columns, lanes) > cost_in_vectors ? staged : 0;
}

}  // namespace treadle

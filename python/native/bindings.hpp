// Each file of the extension adds its own names to the module.
#pragma once

#include <nanobind/nanobind.h>

namespace treadle::python {

void bind_array(nanobind::module_& module);
void bind_attention(nanobind::module_& module);
void bind_call(nanobind::module_& module);
void bind_census(nanobind::module_& module);
void bind_checklist(nanobind::module_& module);
void bind_conv(nanobind::module_& module);
void bind_elementwise(nanobind::module_& module);
void bind_embedding(nanobind::module_& module);
void bind_frozen(nanobind::module_& module);
void bind_graph(nanobind::module_& module);
void bind_integers(nanobind::module_& module);
void bind_linear(nanobind::module_& module);
void bind_matmul(nanobind::module_& module);
void bind_norm(nanobind::module_& module);
void bind_open_calls(nanobind::module_& module);
void bind_model(nanobind::module_& module);
void bind_pool(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_rnn(nanobind::module_& module);
void bind_structure(nanobind::module_& module);
void bind_torch_storage(nanobind::module_& module);

}  // namespace treadle::python

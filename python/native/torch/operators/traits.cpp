#include "torch/operators/traits.hpp"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <string_view>

namespace launcher::pytorch {
namespace {

using c10::DispatchKey;
using Words = std::initializer_list<std::string_view>;

bool mentions(std::string_view name, Words parts) {
  return std::ranges::any_of(parts, [&](auto part) { return name.find(part) != name.npos; });
}

bool is_composite(const c10::OperatorHandle& op) {
  const auto has = [&](DispatchKey key) { return op.hasKernelForDispatchKey(key); };
  return has(DispatchKey::CompositeImplicitAutograd) && !has(DispatchKey::CPU) &&
         !has(DispatchKey::CUDA) && !has(DispatchKey::CompositeExplicitAutograd) &&
         !has(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

bool is_view(const c10::OperatorHandle& op, std::string_view name) {
  const auto& returns = op.schema().returns();
  const c10::AliasInfo* alias = returns.empty() ? nullptr : returns.front().alias_info();
  return (alias != nullptr && !alias->isWrite()) || op.hasTag(at::Tag::inplace_view) ||
         is_among(name, {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"});
}

bool needs_host(const c10::OperatorHandle& op, std::string_view name) {
  if (is_among(name, {"index", "linalg_vector_norm", "linalg_cross", "repeat_interleave"})) {
    return false;  // They are barriers for some arguments, or for none.
  }
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape) ||
         name.starts_with("lu_") || name.starts_with("_lu_") ||
         mentions(name, {"linalg", "cholesky", "triangular_solve", "geqrf", "ormqr", "ctc_loss",
                         "unique", "_pack_padded", "sparse", "nested", "quantize", "pin_memory",
                         "histogram", "histc", "_cslt", "dropout_state"}) ||
         is_among(name, {"record_stream", "is_pinned", "_print", "_lazy_clone", "from_file",
                         "_cudnn_rnn_flatten_weight", "_to_cpu", "to_mkldnn"});
}

Kind kind_of(const c10::OperatorHandle& op, std::string_view name) {
  if (name == "lift_fresh") return Kind::kConstant;
  if (is_among(name, {"resize_", "resize_as_", "set_", "_resize_output_"})) return Kind::kResize;
  if (is_composite(op) || is_view(op, name) ||
      is_among(name, {"is_same_size", "_fused_sdp_choice", "_assert_tensor_metadata", "is_set_to",
                      "_has_same_storage_numel", "dense_dim", "sparse_dim"})) {
    return Kind::kTransparent;
  }
  if (is_among(name, {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty",
                      "new_empty_strided"})) {
    return Kind::kAllocation;
  }
  return needs_host(op, name) ? Kind::kBarrier : Kind::kKernel;
}

Entry entry_of(std::string_view name, std::string_view overload) {
  if (is_among(name, {"lstm", "gru", "rnn_tanh", "rnn_relu"})) {
    return overload == "data" ? Entry::kReadsValues : Entry::kTakesAddresses;
  }
  if (name == "max_pool1d") return Entry::kRunsCpuKernel;
  // torch.tensor() switches the kernel key off, and then calls item() on each tensor in its list.
  const bool reads =
      is_among(name, {"item", "equal", "_reshape_from_tensor", "_pad_packed_sequence", "ctc_loss",
                      "_pack_padded_sequence_backward", "_rowwise_prune", "histogramdd",
                      "choose_qparams_optimized", "_choose_qparams_per_tensor",
                      "_saturate_weight_to_fp16", "_embedding_bag_sparse_backward"}) ||
      overload == "tensor_indices_or_sections" ||
      mentions(name, {"fbgemm", "quantized_", "_sobol_", "_cufft_", "_wrapped_", "_cpu_fallback"});
  return reads ? Entry::kReadsValues : Entry::kNothing;
}

bool is_shaped_like(std::string_view name) {
  return is_among(name,
                  {"zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "empty_like",
                   "new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"});
}

bool is_elementwise(const c10::OperatorHandle& op, std::string_view stem) {
  return op.hasTag(at::Tag::pointwise) ||
         is_among(stem, {"copy", "fill", "zero", "_to_copy", "masked_fill", "leaky_relu",
                         "leaky_relu_backward", "gelu", "hardswish", "full", "full_like",
                         "new_full", "scalar_tensor"});
}

bool ignores_magnitudes(const c10::OperatorHandle& op, std::string_view stem) {
  return op.hasTag(at::Tag::reduction) || (is_shaped_like(stem) && stem != "new_empty_strided") ||
         is_among(stem, {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "cat", "empty",
                         "zeros", "ones", "rand", "randn", "cumsum", "native_dropout"}) ||
         is_among(stem, {"_softmax", "_log_softmax", "_softmax_backward_data", "_safe_softmax",
                         "_log_softmax_backward_data", "native_layer_norm", "native_batch_norm",
                         "native_layer_norm_backward", "native_batch_norm_backward",
                         "nll_loss_forward", "nll_loss_backward", "mse_loss_backward"}) ||
         is_among(stem, {"index", "index_select", "index_add", "index_put", "_index_put_impl",
                         "embedding", "select_backward", "gather", "mse_loss"});
}

// Some kernels write arguments that their schemas call constant.
bool is_written_unannounced(std::string_view op, std::string_view argument) {
  if (argument == "running_mean" || argument == "running_var") {
    return is_among(op, {"native_batch_norm", "cudnn_batch_norm", "batch_norm_update_stats",
                         "batch_norm_gather_stats", "batch_norm_gather_stats_with_counts"});
  }
  return (op == "_cudnn_rnn_backward" && argument == "reserve") ||
         (op == "mkldnn_rnn_layer_backward" && argument == "workspace");
}

bool holds(const c10::TypePtr& type, c10::TypeKind kind) {
  return type->kind() == kind || std::ranges::any_of(type->containedTypes(), [&](const auto& in) {
           return holds(in, kind);
         });
}

struct Table {
  Table() {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto op = dispatcher.findSchema(name);
      if (op && (name.name.starts_with("aten::") || name.name.starts_with("launcher::")))
        all.emplace_back(*op);
    }
    for (const Traits& traits : all) by_name[&traits.handle.operator_name()] = &traits;
  }

  std::vector<Traits> all;
  ska::flat_hash_map<const c10::OperatorName*, const Traits*> by_name;
};

const Table& table() {
  static const Table& made = *new Table;  // Workers may outlive the statics.
  return made;
}

}  // namespace

Traits::Traits(const c10::OperatorHandle& op)
    : handle(op),
      name(op.schema().name()),
      overload(op.schema().overload_name()),
      return_count(op.schema().returns().size()) {
  if (name.starts_with("aten::")) {
    describe_aten();
    return;
  }
  is_foreign = !name.starts_with("launcher::");
  is_random = op.hasTag(at::Tag::nondeterministic_seeded);
  checks_values = name != "launcher::update_";
  for (const c10::Argument& argument : op.schema().arguments()) {
    formals.push_back(
        {.is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite(),
         .is_idle = !is_foreign && argument.name() == "numbers"});
  }
}

void Traits::describe_aten() {
  const c10::OperatorHandle& op = handle;
  name.erase(0, std::string_view("aten::").size());
  kind = kind_of(op, name);
  entry = entry_of(name, overload);
  is_random = op.hasTag(at::Tag::nondeterministic_seeded);
  is_product = is_among(
      name, {"mm", "addmm", "bmm", "baddbmm", "addbmm", "_addmm_activation", "mv", "addmv", "dot"});
  is_attention = mentions(name, {"attention"});
  only_reads_shape = is_shaped_like(name) && overload.empty();
  checks_values =
      mentions(name, {"assert", "binary_cross_entropy", "multinomial", "poisson", "gamma",
                      "dirichlet", "binomial", "fractional", "masked_scatter"}) ||
      (is_random && mentions(overload, {"Tensor"})) || name == "bernoulli";
  resists_capture = mentions(name, {"_fft_", "_chunk_cat", "split_with_sizes_copy"});
  const std::string_view stem(name.data(), name.size() - (name.ends_with('_') ? 1 : 0));
  const bool has_free_numbers = is_elementwise(op, stem) || stem.starts_with("_foreach_");
  is_size_blind = is_elementwise(op, stem) || ignores_magnitudes(op, stem);
  takes_any_integer = (has_free_numbers || op.hasTag(at::Tag::reduction)) &&
                      !mentions(name, {"div", "remainder", "fmod", "pow"});
  bool has_statistics = false;
  for (const c10::Argument& argument : op.schema().arguments()) {
    const std::string& called = argument.name();
    const bool is_unannounced = is_written_unannounced(name, called);
    has_statistics |= is_unannounced && called == "running_mean";
    if (has_statistics && called == "training") training_flag = formals.size();
    if (called == "indices" && argument.type()->kind() == c10::TypeKind::ListType) {
      indices = formals.size();
    }
    is_size_blind &= !argument.is_out();
    formals.push_back({.is_written = is_unannounced || (argument.alias_info() != nullptr &&
                                                        argument.alias_info()->isWrite()),
                       .is_free_number = (has_free_numbers &&
                                          holds(argument.type(), c10::TypeKind::NumberType)) ||
                                         (name.starts_with("_fused_") && called == "lr"),
                       .holds_sizes = is_among(called, {"size", "normalized_shape", "input_sizes"}),
                       .is_idle = name == "select_backward" && called == "index"});
  }
}

bool Traits::writes(std::span<const c10::IValue> arguments, Position position) const {
  return formals[position.value].is_written &&
         (!training_flag || arguments[*training_flag].toBool());
}

Kind Traits::kind_for(std::span<const c10::IValue> arguments) const {
  bool has_mask = false;
  if (indices) {
    for_each_tensor(arguments.subspan(*indices, 1), [&](const at::Tensor& index, Position) {
      has_mask |= index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
  }
  // An assignment through a mask may turn into a plain kernel. What it calls shows whether it did.
  const bool is_sized_by_values = (has_mask && return_count != 0 && !formals.front().is_written) ||
                                  (name == "repeat_interleave" && arguments.back().isNone());
  return kind == Kind::kKernel && is_sized_by_values ? Kind::kBarrier : kind;
}

const Traits* traits_of(const c10::OperatorHandle& op) {
  const auto& by_name = table().by_name;
  const auto found = by_name.find(&op.operator_name());
  return found == by_name.end() ? nullptr : found->second;
}

const Traits& traits_of(const char* full_name, const char* overload) {
  return *traits_of(c10::Dispatcher::singleton().findSchemaOrThrow(full_name, overload));
}

const std::vector<Traits>& all_traits() { return table().all; }

}  // namespace launcher::pytorch

"""The fields of XLA's result that the exporter reads, or knows that it can leave.

A new jaxlib may say in a new field that a buffer must be filled, or that the code lies elsewhere.
Passing over that would make a wrong program, so any other field that is set is refused.
"""

from __future__ import annotations

from typing import Any

import jaxlib

from rota._errors import ExportError

# Fields by their message's name. What is inside one that starts with "-" is not looked at: it is
# advice for XLA's own runtime or for people, or it is the HLO, whose meaning the thunks carry.
_KNOWN = {
    "CompilationResultProto": "-hlo_module buffer_assignment entry_function_name obj_files_kind "
    "thunk_sequence -compiled_symbols object_files -target_machine_options data_layout",
    "ObjFileProto": "contents name",
    "BufferAssignmentProto": "logical_buffers buffer_allocations -buffer_aliases "
    "-heap_simulator_traces -peak_buffers",
    "LogicalBufferProto": "id size defined_at",
    "Location": "instruction_name instruction_id shape_index",
    "BufferAllocationProto": "index size is_thread_local is_tuple is_entry_computation_parameter "
    "is_constant parameter_number is_parameter_aliased_with_output maybe_live_out assigned",
    "Assigned": "logical_buffer_id offset size element_type",
    "BufferAllocationSliceProto": "offset size buffer_allocation_index element_type",
    "ShapeBufferAllocationSliceProto": "shape slice",
    "ShapedSliceProto": "shape slice",
    "ShapeProto": "element_type dimensions tuple_shapes layout",
    "LayoutProto": "minor_to_major element_size_in_bits tail_padding_alignment_in_elements",
    "ThunkSequenceProto": "thunks -thunk_resources",
    # Kinds that the exporter cannot translate are refused there, with their source lines.
    "ThunkProto": "kind -info call_thunk collective_thunk conditional_thunk convolution_thunk "
    "copy_thunk custom_call_thunk dot_thunk fft_thunk kernel_thunk partition_id_thunk "
    "replica_id_thunk rng_get_and_update_state_thunk rng_seed_thunk sort_thunk top_k_thunk "
    "while_thunk -infeed_thunk -outfeed_thunk",
    "CallThunkProto": "called_sequence",
    "CollectiveThunkProto": "-op_params op_buffers -op_resources -all_gather_thunk "
    "-all_reduce_thunk -all_to_all_thunk -reduce_scatter_thunk -collective_permute_thunk",
    "OpBuffersProto": "source_shapes_buffer_slices destination_shapes_buffer_slices",
    "ConditionalThunkProto": "branch_sequences branch_index_buffer",
    "ConvolutionThunkProto": "-dimension_numbers window feature_group_count input_buffer_shape "
    "kernel_buffer_shape output_buffer_shape -options",
    "Window": "dimensions",
    "WindowDimension": "size stride padding_low padding_high window_dilation base_dilation "
    "window_reversal",
    "CopyThunkProto": "src_buffer_shape dst_buffer_shape",
    "CustomCallThunkProto": "api_version target_name backend_config op_buffers",
    "OpBuffers": "arguments_shapes results_shapes is_tuple_result",
    "DotThunkProto": "dot_dimensions lhs_buffer_shape rhs_buffer_shape out_buffer_shape",
    "DotDimensionNumbers": "lhs_contracting_dimensions rhs_contracting_dimensions "
    "lhs_batch_dimensions rhs_batch_dimensions",
    "FftThunkProto": "is_multi_thread_eigen fft_type fft_length input_buffer_shape "
    "output_buffer_shape",
    "KernelThunkProto": "kernel_name num_workgroups invariant_arguments min_alignment "
    "arguments_buffers results_buffers",
    "NumWorkGroups": "x y z",
    "PartitionIdThunkProto": "logical_id_buffer",
    "ReplicaIdThunkProto": "logical_id_buffer",
    "RngGetAndUpdateStateThunkProto": "delta state_buffer",
    "RngSeedThunkProto": "dest_buffer",
    "SortThunkProto": "dimension is_stable -direction comparator_name inputs_shapes",
    "TopKThunkProto": "batch_size input_size k values_buffer output_buffer indices_buffer",
    "WhileThunkProto": "cond_sequence body_sequence trip_count cond_buffer",
    "Int64Optional": "value contains_value",
}
# Whether to look inside each.
_FIELDS = {
    message: {name.lstrip("-"): not name.startswith("-") for name in names.split()}
    for message, names in _KNOWN.items()
}


def refuse_unknown_fields(message: Any) -> None:
    known = _FIELDS.get(message.DESCRIPTOR.name, {})
    for field, value in message.ListFields():
        # A shape says of each of its axes that it is not dynamic.
        if field.name not in known and (field.name != "is_dynamic_dimension" or any(value)):
            raise ExportError(
                f"jaxlib {jaxlib.__version__} sets {field.full_name}, which this Rota does not "
                "know: upgrade Rota, or export with an earlier jaxlib"
            )
        if field.message_type and known[field.name]:
            for inner in [value] if hasattr(value, "ListFields") else value:
                refuse_unknown_fields(inner)

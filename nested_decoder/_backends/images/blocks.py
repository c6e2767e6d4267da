"""Find the last blocks of a network by tracing one forward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, enable_grad, nn


class _ModuleCall(NamedTuple):
    module: nn.Module
    # Autograd nodes, because an in-place addition changes the node but not the tensor.
    input_node: Any
    output_node: Any
    children: list[_ModuleCall]


def find_last_blocks(
    network: nn.Module,
    forward: Callable[[Tensor], Tensor],
    example_batch: Tensor,
    depth: int,
) -> list[nn.Module]:
    """Return the modules that ``forward`` calls from its ``depth``-th last block on.

    A block is a module that has a weight matrix or kernel and cannot be decomposed
    into a sequence of submodules.
    """
    call_stack: list[list[_ModuleCall]] = [[]]

    def push_call(module: nn.Module, args: Any, kwargs: Any) -> None:
        inputs = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, Tensor)]
        input_node = inputs[0].grad_fn if len(inputs) == 1 else None
        call_stack.append([_ModuleCall(module, input_node, None, [])])

    def pop_call(module: nn.Module, args: Any, output: Any) -> None:
        call, *children = call_stack.pop()
        call_stack[-1].append(
            call._replace(
                output_node=getattr(output, "grad_fn", None), children=children
            )
        )

    hooks = [
        module.register_forward_pre_hook(push_call, with_kwargs=True)
        for module in network.modules()
    ]
    hooks += [module.register_forward_hook(pop_call) for module in network.modules()]
    try:
        with enable_grad():
            end_node = forward(example_batch.clone().requires_grad_() + 0).grad_fn
    finally:
        for hook in hooks:
            hook.remove()

    modules = _find_sequential_modules(call_stack[0], end_node)[0]
    block_indices = [
        index
        for index, module in enumerate(modules)
        if any(weight.ndim > 1 for weight in module.parameters())
    ]
    if depth > len(block_indices):
        raise ValueError(
            f"depth must be at most {len(block_indices)}, the number of sequential "
            f"blocks at the end of {type(network).__name__}; got {depth}."
        )
    return modules[block_indices[-depth] :]


def _find_sequential_modules(
    calls: list[_ModuleCall], end_node: Any
) -> tuple[list[nn.Module], Any]:
    """Return the modules that run in sequence up to ``end_node``, and their input node.

    Modules are in sequence if the output of each is the only input of the next.
    """
    modules: list[nn.Module] = []
    for call in reversed(calls):
        if call.output_node is not end_node or call.input_node is None:
            break
        submodules, start_node = _find_sequential_modules(call.children, end_node)
        is_sequential = submodules and start_node is call.input_node
        modules[:0] = submodules if is_sequential else [call.module]
        end_node = call.input_node
    return modules, end_node

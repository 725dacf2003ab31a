"""Gradient clipping, normalized weights, and parameters as one vector."""

from aotgrad.frontend.nn.clipping import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from aotgrad.frontend.nn.flattening import parameters_to_vector, vector_to_parameters
from aotgrad.frontend.nn.reparametrization import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm
from aotgrad.nn.utils import rnn

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
    "parameters_to_vector",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

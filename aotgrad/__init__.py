"""aotgrad: write it like PyTorch, differentiate it ahead of time, call it from C.

Names are imported on first use, so that `load_library` never loads the compiler.
"""

import importlib as _importlib
import typing as _typing

__version__ = "0.1.0"

_SUBMODULES = (
    "aot autograd backends cuda distributed distributions func library linalg nn ops optim serialization special "
    "testing utils"
).split()
_NAMES_BY_MODULE = {
    "frontend.absent": "autocast empty_strided",
    "frontend.aot.entry": "entry",
    "frontend.aot.specs": "Dim Spec",
    "frontend.autograd.anomaly": "is_anomaly_enabled",
    "frontend.compile": "compile set_num_threads",
    "frontend.control": "cond scan while_loop",
    "frontend.errors": "CaptureError",
    "frontend.functions.aliases": (
        "absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh clip divide fix ger greater greater_equal less "
        "less_equal multiply negative not_equal sgn subtract trapz true_divide"
    ),
    "frontend.functions.arithmetic": (
        "deg2rad float_power fmax fmin frac heaviside isin isneginf isposinf positive rad2deg rsub signbit"
    ),
    "frontend.functions.assignment": "index_copy index_put scatter",
    "frontend.functions.conversion": "clone is_floating_point is_tensor numel",
    "frontend.functions.creation": (
        "arange as_tensor asarray empty empty_like eye from_numpy full full_like linspace logspace ones ones_like "
        "scalar_tensor tensor zeros zeros_like"
    ),
    "frontend.functions.cumulative": "cummax cummin cumprod cumsum logcumsumexp",
    "frontend.functions.diagonals": "diag diag_embed diagonal trace tril tril_indices triu triu_indices",
    "frontend.functions.elementwise": (
        "abs add addcdiv addcmul bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift "
        "bitwise_xor ceil clamp clamp_max clamp_min div eq floor floor_divide fmod ge gt isclose isfinite isinf isnan "
        "le lerp logical_and logical_not logical_or logical_xor lt masked_fill maximum minimum mul nan_to_num ne neg "
        "pow reciprocal relu remainder round sign square sub trunc where"
    ),
    "frontend.functions.habits": (
        "detach fill from_dlpack is_complex is_nonzero is_same_size is_signed newaxis result_type set_default_dtype"
    ),
    "frontend.functions.in_place": (
        "abs_ acos_ acosh_ addmv_ arccos_ arccosh_ arcsin_ arcsinh_ arctan_ arctanh_ asin_ asinh_ atan_ atanh_ ceil_ "
        "clamp_ clamp_max_ clamp_min_ clip_ cos_ cosh_ deg2rad_ detach_ erf_ erfc_ exp2_ exp_ expm1_ fill_ fix_ floor_ "
        "frac_ index_put_ log10_ log1p_ log2_ log_ logit_ nan_to_num_ neg_ negative_ rad2deg_ reciprocal_ relu_ round_ "
        "rsqrt_ sigmoid_ sin_ sinc_ sinh_ sqrt_ square_ tan_ tanh_ trunc_ xlogy_ zero_"
    ),
    "frontend.functions.indexing": "gather index_add index_select masked_select nonzero scatter_add take_along_dim",
    "frontend.functions.legacy": (
        "BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor "
        "ShortTensor"
    ),
    "frontend.functions.linalg": "cholesky_inverse cholesky_solve cross det inverse logdet matrix_power slogdet",
    "frontend.functions.products": "addbmm addmm addmv addr baddbmm bmm cdist dot inner kron matmul mm mv outer vdot",
    "frontend.functions.random": (
        "Generator default_generator get_rng_state initial_seed manual_seed rand rand_like randint randint_like randn "
        "randn_like randperm seed set_rng_state"
    ),
    "frontend.functions.reading": "allclose equal",
    "frontend.functions.rearranging": (
        "block_diag broadcast_shapes broadcast_tensors broadcast_to cartesian_prod concat concatenate diff flip "
        "fliplr flipud hstack meshgrid moveaxis movedim ravel repeat_interleave roll rot90 row_stack swapdims tile "
        "unflatten vstack"
    ),
    "frontend.functions.reductions": (
        "all amax amin any argmax argmin count_nonzero log_softmax logsumexp max mean min norm prod softmax std "
        "std_mean sum var var_mean"
    ),
    "frontend.functions.sampling": "bernoulli multinomial normal",
    "frontend.functions.scattering": "argwhere bincount index_fill masked_scatter nonzero_static scatter_reduce take",
    "frontend.functions.shapes": (
        "cat chunk flatten narrow permute reshape select split squeeze stack swapaxes t transpose unbind unsqueeze"
    ),
    "frontend.functions.sorting": "argsort bucketize kthvalue median nanmedian searchsorted sort topk unique",
    "frontend.functions.special": ("atan copysign hypot logaddexp logaddexp2 logit polygamma sinc tan xlogy"),
    "frontend.functions.stacking": "atleast_1d atleast_2d atleast_3d column_stack dstack hsplit tensor_split vsplit",
    "frontend.functions.statistics": "aminmax corrcoef cov dist nanmean nansum renorm trapezoid",
    "frontend.functions.strided": "as_strided",
    "frontend.functions.summation": "einsum tensordot",
    "frontend.constants": "e finfo iinfo inf nan pi",
    "frontend.memory_formats": "channels_last channels_last_3d contiguous_format memory_format preserve_format",
    "frontend.modes": "enable_grad inference_mode is_grad_enabled is_inference_mode_enabled no_grad set_grad_enabled",
    "frontend.nn.functional.convolution": "conv1d conv2d conv_transpose1d conv_transpose2d",
    "frontend.nn.functional.normalization": "cosine_similarity group_norm layer_norm rms_norm",
    "frontend.precision": "set_float32_matmul_precision use_deterministic_algorithms",
    "frontend.printing": "set_printoptions",
    "frontend.pytorch.conversion": "from_torch",
    "frontend.serialization": "load save",
    "frontend.tensor": "Size Tensor",
    "frontend.vmap": "vmap",
    "runtime.devices": "DeviceGuard OptionalDeviceGuard device get_default_device set_default_device strided",
    "runtime.dtypes": (
        "bfloat16 bool can_cast double dtype float float16 float32 float64 get_default_dtype half int int16 int32 "
        "int64 int8 long promote_types short uint8"
    ),
    "runtime.library.loading": "load_library",
    "runtime.threads": "get_num_threads",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
_LAYERS = "codegen", "frontend", "ir", "runtime"


def _primitives() -> dict[str, _typing.Any]:
    """The functions that come straight from an op's record, and so are in no list here."""
    return dict(_importlib.import_module(f"{__name__}.frontend.functions.primitives").FUNCTIONS)


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        value = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    elif name == "__all__":
        value = [*_SUBMODULES, *_HOMES, *_primitives()]
    elif name.startswith("_") or name in _LAYERS or (value := _primitives().get(name)) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted([*__getattr__("__all__"), "__version__"])


if _typing.TYPE_CHECKING:
    from aotgrad.frontend.errors import CaptureError as CaptureError
    from aotgrad.frontend.tensor import Size as Size, Tensor as Tensor
    from aotgrad.runtime.devices import device as device
    from aotgrad.runtime.dtypes import dtype as dtype

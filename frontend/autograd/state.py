"""`AutogradState`: the five per-thread flags as one value."""

from __future__ import annotations

from aotgrad.frontend.modes import Modes, current


class AutogradState:
    """A free-standing set of flags, which has no effect until `set_tls_state` installs it."""

    def __init__(self, grad_mode: bool, inference_mode: bool, fw_grad_mode: bool, multithreading_enabled: bool) -> None:
        self._modes = Modes(bool(grad_mode), bool(inference_mode), bool(fw_grad_mode), bool(multithreading_enabled))

    @staticmethod
    def get_tls_state() -> AutogradState:
        """The live state of this thread: its setters act at once. `copy()` takes a snapshot."""
        return _LiveState(vars(current))

    @staticmethod
    def set_tls_state(state: AutogradState) -> None:
        """Gives this thread all the flags of `state`."""
        current.modes = state._modes

    def copy(self) -> AutogradState:
        """A snapshot of the flags."""
        snapshot = object.__new__(AutogradState)
        snapshot._modes = self._modes
        return snapshot

    def get_grad_mode(self) -> bool:
        """Whether ops record history."""
        return self._modes.grad

    def set_grad_mode(self, enabled: bool) -> None:
        """Sets whether ops record history."""
        self._modes = self._modes._replace(grad=bool(enabled))

    def get_inference_mode(self) -> bool:
        """Whether ops make inference tensors."""
        return self._modes.inference

    def set_inference_mode(self, enabled: bool) -> None:
        """Unlike the `inference_mode` block, this changes no other flag."""
        self._modes = self._modes._replace(inference=bool(enabled))

    def get_fw_grad_mode(self) -> bool:
        """Whether ops carry tangents."""
        return self._modes.forward_grad

    def set_fw_grad_mode(self, enabled: bool) -> None:
        """Sets whether ops carry tangents."""
        self._modes = self._modes._replace(forward_grad=bool(enabled))

    def get_multithreading_enabled(self) -> bool:
        """The flag of `set_multithreading_enabled`."""
        return self._modes.multithreading

    def set_multithreading_enabled(self, enabled: bool) -> None:
        """Sets that flag, which changes nothing else."""
        self._modes = self._modes._replace(multithreading=bool(enabled))

    def get_view_replay_enabled(self) -> bool:
        """The flag of `set_view_replay_enabled`."""
        return self._modes.view_replay

    def set_view_replay_enabled(self, enabled: bool) -> None:
        """Sets whether a view gets new history by repeating its own steps."""
        self._modes = self._modes._replace(view_replay=bool(enabled))

    def __repr__(self) -> str:
        return repr(self._modes).replace("Modes", "AutogradState")


class _LiveState(AutogradState):
    _is_unguardable = True

    def __init__(self, thread_state: dict[str, Modes]) -> None:
        self._thread_state = thread_state

    @property
    def _modes(self) -> Modes:
        return self._thread_state.get("modes", Modes())

    @_modes.setter
    def _modes(self, modes: Modes) -> None:
        self._thread_state["modes"] = modes

"""The native code of each `Routine` op."""

from aotgrad.codegen.routines import (
    collectives as collectives,
    linalg as linalg,
    order as order,
    transposed as transposed,
)

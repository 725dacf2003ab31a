/* How generated code describes a library to its runtime. Lists end with a NULL name, or with -1.
   The build puts the library's own prefix in place of "model" here, and in the other sources. */
#ifndef AOTGRAD_TABLES_H
#define AOTGRAD_TABLES_H

#pragma GCC visibility push(default)
#include "model.h"
#pragma GCC visibility pop
#include "constants.h"

/* Tensors that some function writes are each instance's OWN. The others are SHARED. */
typedef enum { ARRAY, SAVED, OWN, SHARED, IMAGE } Region;

/* `at` counts arrays or saved values, and bytes elsewhere. */
typedef struct { int64_t region : 8, at : 56; } Place;

enum { ZEROS = -1, ABSENT = -2 };

typedef struct {
    Place place;
    int64_t bytes;
    int64_t initial; /* where it starts in the image, or ZEROS, or ABSENT until it is loaded */
    int stream;      /* for a generator's counter: its number, from 1 */
} Slot;

/* Tied weights have several of these, and one slot. */
typedef struct {
    model_tensor_t tensor;
    const char *stored_dtype; /* as safetensors spells it */
    int itemsize, part_length, slot;
} Name;

typedef struct { int status; const char *message; } Fault;

typedef struct {
    int code; /* its position in a variant */
    int argument_count;
    const Place *arguments;
    const Fault *faults;
    const int *written; /* slots */
} Program;

/* What a function does for some of its sizes. A program writes only if none of its checks fails, so the first is
   followed by others that stop ever earlier: after a fault, the first of them to succeed leaves what eager would. */
typedef struct {
    int program_count, saved_count;
    const Program *programs;
    const int *watched; /* the slots that must not change between forward and backward */
} Path;

typedef struct {
    const Path *path;
    int64_t *bytes; /* of each array, and then of each saved value */
    int64_t workspace;
    int64_t offender; /* stands for {} in a complaint */
} Demand;

/* Returns NULL, or a complaint about the sizes. */
typedef const char *Measure(const int64_t *sizes, Demand *demand);

typedef struct { const char *name; bool is_written, is_read, is_scalar; } Array;

typedef struct Function {
    const char *name;
    Measure *measure;
    int size_count, array_count, most_saved;
    const Array *arrays;
    bool saves;
    const struct Function *forward; /* if this is its backward */
} Function;

/* Some elements of a result, evenly spaced, and then the mean magnitude of its finite ones. */
typedef struct {
    const char *name;
    Place place;
    int dtype;
    int64_t elements, expected; /* the latter in the image, as doubles */
    double tolerance;
} Probe;

/* Bytes of the image, repeated to fill an input. */
typedef struct { int64_t start, bytes; } Pattern;

typedef struct {
    const Function *function;
    const int64_t *sizes;
    const Pattern *patterns;
    const Probe *probes;
} Trial;

typedef void (*Code)(void);
enum { POOL_CREATE, POOL_DESTROY, FIRST_PROGRAM };

typedef struct {
    const char *name;
    int level; /* of x86-64; 1 runs anywhere */
    const Code *code;
} Variant;

typedef struct {
    const Variant *variants; /* the fastest first */
    const char *unsupported; /* why none might run */
    bool is_parallel;
    int64_t scratch_bytes; /* for each thread */
    int slot_count, name_count;
    const Slot *slots;
    const Name *names;
    int64_t own_bytes, shared_bytes;
    bool is_embedded; /* then the image starts with the shared tensors */
    const char *image;
    const Trial *trials;
    const char *description;
#if ON_GPU
    int64_t ptx, literals; /* where they start in the image */
    int64_t literal_bytes, scalar_bytes;
    int kernel_count;
#endif
} Library;

extern const Library hidden_model_library;

int hidden_model_call(model_t *, const Function *, const int64_t *sizes, void *const *arrays, model_saved_t *);

/* `measure` gives the most bytes of workspace, and then of saved values, for any sizes up to these. */
int hidden_model_reserve(model_t *, const char *name, Measure *measure, int size_count, const int64_t *sizes,
                         model_saved_t *);

static inline int64_t positive(int64_t x) { return x > 0 ? x : 0; }
static inline int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }
static inline double roughly(int64_t x) { return x < 0 ? -(double)x : (double)x; }

static inline int64_t quotient(int64_t x, int64_t divisor) {
    divisor = divisor > 1 ? divisor : 1;
    return x / divisor - (x % divisor < 0);
}

#endif

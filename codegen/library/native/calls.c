/* Calling a function: distrust the arguments, and check the version counters. */

typedef int32_t Compiled(void **arguments, int64_t *context);

static int complain(model_t *self, int status, const char *caller, const char *message, int64_t offender) {
    const char *gap = strstr(message, "{}");
    if (!gap) return fail(self, status, "%s: %s", caller, message);
    return fail(self, status, "%s: %.*s%lld%s", caller, (int)(gap - message), message, (long long)offender, gap + 2);
}

static int check_arrays(model_t *self, const Function *function, void *const *arrays, const int64_t *bytes) {
    const Array *declared = function->arrays;
    for (int i = 0; i < function->array_count; i++) {
        if (!bytes[i]) continue;
        if (!arrays[i]) return fail(self, MODEL_ERROR_NULL_POINTER, "%s: %s is NULL", function->name, declared[i].name);
        const uintptr_t start = (uintptr_t)arrays[i];
        for (int j = 0; j < i; j++) {
            const uintptr_t other = (uintptr_t)arrays[j];
            const bool overlaps = start < other + bytes[j] && other < start + bytes[i] && bytes[j];
            if (overlaps && (declared[i].is_written || declared[j].is_written)) {
                const char *format = "%s: %s shares memory with %s";
                return fail(self, MODEL_ERROR_OVERLAP, format, function->name, declared[i].name, declared[j].name);
            }
        }
    }
    return MODEL_OK;
}

static int check_handle(model_t *self, const Function *function, const model_saved_t *saved) {
    if (!saved) return fail(self, MODEL_ERROR_NULL_POINTER, "%s: saved is NULL", function->name);
    if (function->saves || (saved->forward == function->forward && saved->identity == self->identity)) return MODEL_OK;
    const char *format = "%s: saved does not come from a successful %s on this instance";
    return fail(self, MODEL_ERROR_BAD_HANDLE, format, function->name, function->forward->name);
}

static int check_state(model_t *self, const Function *function, const Path *path, const model_saved_t *saved) {
    for (int slot = 0; self->absent_count && slot < library.slot_count; slot++) {
        if (!self->changed_at[slot]) return require_present(self, function->name, slot);
    }
    for (const int *slot = path->watched; function->forward && *slot >= 0; slot++) {
        if (self->changed_at[*slot] <= saved->clock) continue;
        const char *format = "%s: %s has changed since %s, so the gradient would be stale";
        return fail(self, MODEL_ERROR_STALE, format, function->name, name_of(*slot), function->forward->name);
    }
    return MODEL_OK;
}

/* Each defines `perform`, for a call whose arguments are sound, and `set_aside`, which finds memory in advance. */
#if ON_GPU
#include "gpu_calls.c"
#else
#include "cpu_calls.c"
#endif

int hidden_model_call(model_t *self, const Function *function, const int64_t *sizes, void *const *arrays,
                      model_saved_t *saved) {
    if (!is_usable(self)) return MODEL_ERROR_NULL_POINTER;
    int status = function->saves || function->forward ? check_handle(self, function, saved) : MODEL_OK;
    if (status) return status;
    if (function->forward) sizes = (const int64_t *)saved->values.start;

    int64_t bytes[function->array_count + function->most_saved + 1];
    Demand demand = {.bytes = bytes};
    const char *complaint = function->measure(sizes, &demand);
    if (complaint) return complain(self, MODEL_ERROR_BAD_SIZE, function->name, complaint, demand.offender);
    status = check_arrays(self, function, arrays, bytes);
    if (!status) status = check_state(self, function, demand.path, saved);
    return status ? status : perform(self, function, &demand, sizes, arrays, saved);
}

int hidden_model_reserve(model_t *self, const char *name, Measure *measure, int size_count, const int64_t *sizes,
                         model_saved_t *saved) {
    if (!is_usable(self)) return MODEL_ERROR_NULL_POINTER;
    int64_t saved_bytes;
    Demand demand = {.bytes = &saved_bytes};
    const char *complaint = measure(sizes, &demand);
    if (complaint) return complain(self, MODEL_ERROR_BAD_SIZE, name, complaint, demand.offender);
    if (ON_GPU && saved) { /* there, the host's part of a handle holds the sizes */
        saved->forward = NULL;
        const int status = grow(self, name, &saved->values, size_count * sizeof *sizes);
        if (status) return status;
    }
    return set_aside(self, name, demand.workspace, saved, saved_bytes);
}

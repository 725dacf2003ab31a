/* Instances and handles: their memory, their threads and their latest error. */

/* Memory that only grows, so that a call at sizes seen before allocates nothing. */
typedef struct {
    char *start;
    size_t bytes;
    bool is_callers;
} Arena;

/* Shared tensors that differ from the image. They follow this, at the next alignment. */
typedef struct { int users; } Weights;

struct model_instance {
    const Code *code;
    void *pool;
    int threads;
    Arena workspace;
    char *own;
    const char *shared;
    Weights *weights;
    int absent_count;
    /* The version counters: the clock ticks for each change, and a slot remembers its last. 0 means absent. */
    uint64_t identity, clock, *changed_at;
    char message[512];
#if ON_GPU
    Gpu gpu;
#endif
};

struct model_saved {
    const Function *forward; /* NULL until it is filled */
    uint64_t identity, clock;
    Arena values; /* after the sizes */
#if ON_GPU
    DeviceArena on_gpu; /* then `values` has only the sizes */
#endif
};

_Static_assert(sizeof(model_t) <= INSTANCE_BYTES && (ON_GPU || sizeof(model_saved_t) <= HANDLE_BYTES),
               "the header states these");

#if ON_GPU
static void stop_on_gpu(Gpu *gpu);
static const char *why_no_instance(void);
#else
static const char *why_no_instance(void) { return fastest_variant() ? "the instance is NULL" : library.unsupported; }
static int fetch_state(model_t *self, const char *caller, const model_t *source) { return MODEL_OK; }
static void forget_gpu_state(model_t *self) {}
#endif

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) & -(size_t)ALIGNMENT; }

static void *allocate(size_t bytes) { return aligned_alloc(ALIGNMENT, aligned(bytes ? bytes : 1)); }

static uint64_t unique_number(void) {
    static uint64_t last;
    return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
}

__attribute__((format(printf, 3, 4))) static int fail(model_t *self, int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->message, sizeof self->message, format, arguments);
    va_end(arguments);
    return status;
}

/* Starts a call. */
static bool is_usable(model_t *self) {
    if (self) self->message[0] = '\0';
    return self;
}

static int grow(model_t *self, const char *caller, Arena *arena, size_t bytes) {
    if (bytes <= arena->bytes) return MODEL_OK;
    if (arena->is_callers) {
        const char *format = "%s: needs %zu bytes, but the memory that was supplied leaves %zu";
        return fail(self, MODEL_ERROR_OUT_OF_MEMORY, format, caller, bytes, arena->bytes);
    }
    char *larger = allocate(bytes);
    if (!larger) return fail(self, MODEL_ERROR_OUT_OF_MEMORY, "%s: cannot allocate %zu bytes", caller, bytes);
    free(arena->start);
    *arena = (Arena){larger, bytes, false};
    return MODEL_OK;
}

/* Takes `head` aligned bytes off the caller's memory, and leaves the rest to `arena`. */
static void *carve(void *memory, size_t bytes, size_t head, Arena *arena) {
    const size_t taken = -(uintptr_t)memory % ALIGNMENT + head;
    if (ON_GPU || !memory || bytes < taken) return NULL;
    *arena = (Arena){(char *)memory + taken, bytes - taken, true};
    return arena->start - head;
}

static size_t versions_bytes(void) { return aligned(library.slot_count * sizeof(uint64_t)); }

static size_t instance_bytes(void) { return INSTANCE_BYTES + versions_bytes() + library.own_bytes; }

static model_t *start_instance(char *memory, const Variant *variant, Arena workspace) {
    model_t *self = (model_t *)memory;
    *self = (model_t){.code = variant->code, .threads = 1, .workspace = workspace, .identity = unique_number()};
    self->changed_at = (uint64_t *)(memory + INSTANCE_BYTES);
    self->own = memory + INSTANCE_BYTES + versions_bytes();
    model_state_reset(self);
    return self;
}

model_t *model_create(int threads) {
#if ON_GPU
    return threads >= 0 ? model_create_on(0) : NULL;
#endif
    const Variant *variant = fastest_variant();
    char *memory = variant && threads >= 0 ? allocate(instance_bytes()) : NULL;
    if (!memory) return NULL;
    model_t *self = start_instance(memory, variant, (Arena){0});
    if (library.is_parallel && (threads = threads ? threads : usable_cores()) > 1) {
        self->threads = threads < MAX_THREADS ? threads : MAX_THREADS;
        self->pool = ((void *(*)(int64_t))self->code[POOL_CREATE])(self->threads);
    }
    return self;
}

model_t *model_create_in(void *memory, size_t bytes) {
    Arena workspace;
    const Variant *variant = fastest_variant();
    char *start = variant ? carve(memory, bytes, instance_bytes(), &workspace) : NULL;
    return start ? start_instance(start, variant, workspace) : NULL;
}

static void release(Weights *weights) {
    if (weights && !__atomic_sub_fetch(&weights->users, 1, __ATOMIC_ACQ_REL)) free(weights);
}

void model_destroy(model_t *self) {
    if (!self) return;
    if (self->pool) ((void (*)(void *))self->code[POOL_DESTROY])(self->pool);
    release(self->weights);
#if ON_GPU
    stop_on_gpu(&self->gpu);
#endif
    if (self->workspace.is_callers) return;
    free(self->workspace.start);
    free(self);
}

const char *model_error(const model_t *self) {
    return self ? self->message : why_no_instance();
}

model_saved_t *model_saved_create(void) { return calloc(1, sizeof(model_saved_t)); }

model_saved_t *model_saved_create_in(void *memory, size_t bytes) {
    Arena values;
    model_saved_t *saved = carve(memory, bytes, HANDLE_BYTES, &values);
    if (saved) *saved = (model_saved_t){.values = values};
    return saved;
}

void model_saved_destroy(model_saved_t *saved) {
    if (!saved || saved->values.is_callers) return;
#if ON_GPU
    free_on_gpu(&saved->on_gpu);
#endif
    free(saved->values.start);
    free(saved);
}

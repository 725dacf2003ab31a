/* A program from the time of ABI version 1. It calls every function, and checks answers that follow from model.py. */
#include <stdio.h>
#include <string.h>
#include "model.h"

#define EXPECT(condition) if (!(condition)) return printf("line %d: %s\n", __LINE__, model_error(model)), 1
#define OK(call) EXPECT((call) == MODEL_OK)

static char memory[1 << 16], saved_memory[1 << 12], file[1 << 12];

int main(int count, char **arguments) {
    const float x[] = {1, 2, 3, 4}, one = 1, bias = 5;
    float value, noise, gradient[4], weight[2];
    int64_t row = 1;
    int32_t steps = 7;
    size_t bytes;
    model_t *model = model_create(2), *other = model_create_in(memory, sizeof memory);
    model_saved_t *saved = model_saved_create(), *placed = model_saved_create_in(saved_memory, sizeof saved_memory);
    EXPECT(count == 3 && model && other && saved && placed && model_variant());
    OK(model_selftest(model));

    OK(model_energy(model, 2, x, 0.5, &value));
    EXPECT(value == 11);
    OK(model_energy_grad(other, 2, x, 2, &value, gradient));
    EXPECT(value == 44 && gradient[2] == 2 && gradient[3] == 4);
    OK(model_energy_reserve(model, 4, saved));
    OK(model_energy_forward(model, 1, x, 3, &value, placed));
    OK(model_energy_backward(model, placed, &one, gradient));
    EXPECT(value == 24 && gradient[0] == 3 && gradient[1] == 6);

    OK(model_train_reserve(model, 4));
    OK(model_state_seed(model, 7));
    OK(model_train(model, 2, x, &row, &steps, &value, &noise));
    OK(model_state_read(model, "line.weight", weight, sizeof weight));
    EXPECT(value == 14 && steps == 8 && weight[0] == -0.5f && weight[1] == 0);
    printf("%.6f\n", noise);
    for (int index = 0; model_state_tensor(index); index++) {
        const model_tensor_t *each = model_state_tensor(index);
        printf("%s %s %d %d %d\n", each->name, each->dtype, each->rank, each->rank ? (int)each->shape[0] : 0, (int)each->bytes);
    }

    OK(model_state_save(model, NULL, arguments[1]));
    OK(model_state_save_buffer(model, "line", file, sizeof file, &bytes));
    OK(model_state_load_buffer(other, "line", file, bytes));
    OK(model_state_write(other, "line.bias", &bias, sizeof bias));
    OK(model_state_copy(model, other));
    OK(model_energy(model, 1, x, 1, &value));
    EXPECT(value == 4.5f);
    OK(model_state_reset(model));
    OK(model_state_load(model, NULL, arguments[2]));
    OK(model_train(model, 2, x, &row, &steps, &value, &noise));
    OK(model_state_read(model, "line.weight", weight, sizeof weight));
    EXPECT(value == 1 && weight[0] == -2.75f && weight[1] == -3); /* with the file's momentum */
    printf("%.6f\n", noise);

    row = 2;
    EXPECT(model_energy(model, 2, NULL, 1, &value) == MODEL_ERROR_NULL_POINTER);
    EXPECT(model_energy(model, 5, x, 1, &value) == MODEL_ERROR_BAD_SIZE);
    EXPECT(model_energy_grad(model, 2, gradient, 1, &value, gradient) == MODEL_ERROR_OVERLAP);
    EXPECT(model_train(model, 2, x, &row, &steps, &value, &noise) == MODEL_ERROR_BAD_INDEX);
    EXPECT(model_energy_backward(model, placed, &one, gradient) == MODEL_ERROR_STALE);
    EXPECT(model_energy_backward(model, saved, &one, gradient) == MODEL_ERROR_BAD_HANDLE);
    EXPECT(model_state_read(model, "absent", weight, sizeof weight) == MODEL_ERROR_UNKNOWN_NAME);
    EXPECT(model_state_load(model, NULL, "absent") == MODEL_ERROR_FILE);
    EXPECT(model_state_load_buffer(model, "line", file, bytes - 1) == MODEL_ERROR_BAD_FILE);
    EXPECT(model_state_load_buffer(model, "optimizer", file, bytes) == MODEL_ERROR_MISMATCH && strlen(model_error(model)));

    model_saved_destroy(saved), model_saved_destroy(placed), model_destroy(other), model_destroy(model);
    return 0;
}

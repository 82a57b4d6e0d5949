/* Trains the digits classifier with no Python: forward, backward and update are one exported call.
 * ../digits.py has the model, and the credit for the data. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digits_predict.h"
#include "digits_step.h"

enum {
    IMAGES = 1797,
    PIXELS = 8 * 8,
    CLASSES = DIGITS_STEP_PARAMETERS_BIAS_ELEMENTS,
    BATCH = DIGITS_STEP_LABELS_ELEMENTS,
    HELD_OUT = DIGITS_PREDICT_IMAGES_ELEMENTS / PIXELS, /* the first images */
    TRAINING = IMAGES - HELD_OUT,
    EPOCHS = 30,
};
static const double LEARNING_RATE = 0.05;

typedef struct {
    float expand[DIGITS_STEP_PARAMETERS_EXPAND_ELEMENTS];
    float shrink[DIGITS_STEP_PARAMETERS_SHRINK_ELEMENTS];
    float weights[DIGITS_STEP_PARAMETERS_WEIGHTS_ELEMENTS];
    float bias[CLASSES];
} Parameters;

typedef struct {
    Parameters parameters, velocity;
} State;

/* The layout of digits.bin. */
typedef struct {
    float images[IMAGES][PIXELS];
    int32_t labels[IMAGES];
    int32_t order[EPOCHS][TRAINING]; /* of the training images, shuffled for each epoch */
    Parameters initial;
} Data;

/* A dict of arrays is passed as its arrays, in order. */
#define ARRAYS(p) (p).expand, (p).shrink, (p).weights, (p).bias

static void require(int holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static void *allocate(size_t bytes) {
    void *memory = aligned_alloc(64, (bytes + 63) / 64 * 64);
    require(memory != NULL, "out of memory");
    return memory;
}

/* Returns the loss before the step. */
static float train_on_batch(State *state, const Data *data, const int32_t *picks, double rate,
                            void *workspace) {
    float images[BATCH][PIXELS], loss;
    int32_t labels[BATCH];
    for (int i = 0; i < BATCH; i++) {
        memcpy(images[i], data->images[picks[i]], sizeof images[i]);
        labels[i] = data->labels[picks[i]];
    }
    State next; /* outputs may not overlap inputs */
    int status = digits_step(ARRAYS(state->parameters), ARRAYS(state->velocity), images[0], labels,
                             &rate, ARRAYS(next.parameters), ARRAYS(next.velocity), &loss, workspace);
    require(status != DIGITS_STEP_UNSUPPORTED_CPU, "the step was exported for another CPU");
    require(status == DIGITS_STEP_OK, "a label is out of range");
    *state = next;
    return loss;
}

static Parameters train(const Data *data, int epochs) {
    void *workspace = allocate(DIGITS_STEP_WORKSPACE_BYTES);
    State state = {.parameters = data->initial};
    for (int epoch = 0; epoch < epochs; epoch++) {
        double rate = LEARNING_RATE * (1 - (double)epoch / epochs), total = 0;
        for (int start = 0; start + BATCH <= TRAINING; start += BATCH)
            total += train_on_batch(&state, data, data->order[epoch] + start, rate, workspace);
        printf("epoch %2d: loss %.4f\n", epoch + 1, total / (TRAINING / BATCH));
    }
    free(workspace);
    return state.parameters;
}

static double accuracy(const Parameters *parameters, const Data *data) {
    void *workspace = allocate(DIGITS_PREDICT_WORKSPACE_BYTES);
    float probabilities[HELD_OUT][CLASSES];
    int status = digits_predict(ARRAYS(*parameters), data->images[0], probabilities[0], workspace);
    require(status == DIGITS_PREDICT_OK, "the classifier was exported for another CPU");
    free(workspace);

    int right = 0;
    for (int i = 0; i < HELD_OUT; i++) {
        int best = 0;
        for (int k = 1; k < CLASSES; k++)
            if (probabilities[i][k] > probabilities[i][best]) best = k;
        right += best == data->labels[i];
    }
    return (double)right / HELD_OUT;
}

int main(int argc, char **argv) {
    int epochs = argc == 3 ? atoi(argv[2]) : EPOCHS;
    require((argc == 2 || argc == 3) && 0 < epochs && epochs <= EPOCHS,
            "usage: train digits.bin [epochs, from 1 to 30]");
    Data *data = allocate(sizeof *data);
    FILE *file = fopen(argv[1], "rb");
    require(file && fread(data, sizeof *data, 1, file) == 1, "cannot read the data");
    fclose(file);

    Parameters trained = train(data, epochs);
    printf("Accuracy on %d held-out images: %.1f%%\n", HELD_OUT, 100 * accuracy(&trained, data));

    free(data);
    digits_step_set_threads(1); /* ends the workers, which a leak checker would report */
    digits_predict_set_threads(1);
    return EXIT_SUCCESS;
}

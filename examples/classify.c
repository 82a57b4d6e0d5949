/* Runs the classifier that fine_tune.py exports, on the RGB bytes of one image from stdin. */
#include <stdio.h>
#include <stdlib.h>

#include "classifier.h"

static float pixels[CLASSIFIER_PIXELS_ELEMENTS];
static float probabilities[CLASSIFIER_RESULT_ELEMENTS];

int main(void) {
    int count = 0;
    for (int byte; count < CLASSIFIER_PIXELS_ELEMENTS && (byte = getchar()) != EOF; count++)
        pixels[count] = (float)byte;
    if (count < CLASSIFIER_PIXELS_ELEMENTS || getchar() != EOF) {
        fprintf(stderr, "error: an image is %d bytes of RGB\n", CLASSIFIER_PIXELS_ELEMENTS);
        return 1;
    }

    void *workspace = aligned_alloc(CLASSIFIER_WORKSPACE_ALIGNMENT, CLASSIFIER_WORKSPACE_BYTES);
    int status = classifier(pixels, probabilities, workspace);
    free(workspace);
    if (status != CLASSIFIER_OK) {
        fprintf(stderr, "error: the classifier returned %d; see classifier.h\n", status);
        return 1;
    }
    for (int k = 0; k < CLASSIFIER_RESULT_ELEMENTS; k++)
        printf(k ? " %.3f" : "%.3f", probabilities[k]);
    putchar('\n');
    return 0;
}

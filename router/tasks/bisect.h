/*
 * Finds the bad records of a batch that is taken from the front, a slice at a time. A slice
 * that fails is tried again in smaller ones, until the bad records can be told. No I/O.
 */
#pragma once

#include <stdint.h>

typedef enum SliceOutcome {
    SLICE_DONE,
    SLICE_REJECTED,  /* done too, and its bad records are out of the way */
    SLICE_FAILED,    /* it had several records, and all are still there */
    SLICE_TIMED_OUT, /* likewise */
} SliceOutcome;

typedef struct Bisect {
    int64_t left;
    int64_t suspects; /* how many of the next records were in a slice that failed */
    int64_t step;
} Bisect;

Bisect bisect_start(int64_t size);

/* How many records to try next. 0 at the end of the batch. */
int64_t bisect_next(const Bisect *bisect);

void bisect_note(Bisect *bisect, int64_t size, SliceOutcome outcome);

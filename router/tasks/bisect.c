/* Choosing the slices of a batch in which a route looks for bad records. */
#include "tasks/bisect.h"

/* The most among which _try_next finds the bad records by itself. */
#define SIFTED 1024

/* Each time-out is a long wait, so such a slice is cut finer than in two. */
#define PARTS_AFTER_TIMEOUT 64
#define ONE_BY_ONE_AFTER_TIMEOUT 256

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

Bisect bisect_start(int64_t size)
{
    return (Bisect){.left = size, .step = size};
}

int64_t bisect_next(const Bisect *bisect)
{
    return least(bisect->step, bisect->suspects ? bisect->suspects : bisect->left);
}

void bisect_note(Bisect *bisect, int64_t size, SliceOutcome outcome)
{
    switch (outcome) {
    case SLICE_DONE:
        bisect->left -= size;
        bisect->suspects -= least(bisect->suspects, size);
        if (bisect->suspects == 0)
            bisect->step = least(bisect->step * 2, bisect->left);
        break;
    case SLICE_REJECTED:
        /* Bad records often come together, so the slices grow again from this size. */
        *bisect = (Bisect){.left = bisect->left - size, .step = size};
        break;
    case SLICE_FAILED:
        bisect->suspects = size;
        bisect->step = least((size + 1) / 2, SIFTED);
        break;
    case SLICE_TIMED_OUT:
        bisect->suspects = size;
        bisect->step = size > ONE_BY_ONE_AFTER_TIMEOUT ? size / PARTS_AFTER_TIMEOUT : 1;
        break;
    }
}

#include <stdbool.h>

#include "suites.h"
#include "tasks/bisect.h"

#define RECORDS 10000

/* _try_next finds the bad records among this many by itself, though not the slow ones. */
#define FEW 1024

typedef struct Cost {
    int rejected;
    int tries;
    int failed_tries;
    int64_t records_tried;
} Cost;

/* Works through a batch whose bad records are `first_bad` and every `period`th after it. */
static Cost work_through(int64_t first_bad, int64_t period, SliceOutcome failure)
{
    Bisect bisect = bisect_start(RECORDS);
    Cost cost = {0};
    int64_t next_bad = first_bad;
    int64_t few = failure == SLICE_FAILED ? FEW : 1;
    int64_t done = 0;
    int64_t size;

    while ((size = bisect_next(&bisect)) > 0) {
        bool fails = next_bad < done + size;
        SliceOutcome outcome = !fails ? SLICE_DONE : size <= few ? SLICE_REJECTED : failure;

        bisect_note(&bisect, size, outcome);
        while (outcome == SLICE_REJECTED && next_bad < done + size) {
            cost.rejected++;
            next_bad += period;
        }
        done += outcome == failure ? 0 : size;
        cost.tries++;
        cost.failed_tries += fails;
        cost.records_tried += size;
    }
    ck_assert_int_eq(done, RECORDS);
    return cost;
}

START_TEST(one_bad_record_takes_few_tries_wherever_it_is)
{
    for (int64_t place = 0; place < RECORDS; place++) {
        Cost cost = work_through(place, RECORDS, SLICE_FAILED);

        ck_assert_int_eq(cost.rejected, 1);
        ck_assert_int_le(cost.tries, 30);
        ck_assert_int_le(cost.records_tried, 3 * RECORDS + 20);
    }
}

START_TEST(one_slow_record_takes_three_timeouts_at_most)
{
    for (int64_t place = 0; place < RECORDS; place++)
        ck_assert_int_le(work_through(place, RECORDS, SLICE_TIMED_OUT).failed_tries, 3);
}

START_TEST(the_work_stays_linear_however_many_records_are_bad)
{
    for (int period = 1; period <= 100; period++) {
        Cost cost = work_through(0, period, SLICE_FAILED);

        ck_assert_int_eq(cost.rejected, (RECORDS + period - 1) / period);
        ck_assert_int_le(cost.records_tried, 2 * RECORDS);
        ck_assert_int_le(cost.tries, RECORDS / FEW + 2);
    }
}

TCase *bisect_tests(void)
{
    TCase *tests = tcase_create("bisect");

    tcase_add_test(tests, one_bad_record_takes_few_tries_wherever_it_is);
    tcase_add_test(tests, one_slow_record_takes_three_timeouts_at_most);
    tcase_add_test(tests, the_work_stays_linear_however_many_records_are_bad);
    return tests;
}

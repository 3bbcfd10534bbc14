/* A librdkafka producer and its current round. One thread at a time may use it. */
#pragma once

#include "tasks/sinks/kafka_settings.h"

typedef struct Producer Producer;
typedef struct Report Report;

/* An emitter's part in a round. A producer that has records of it must stop before it is freed. */
typedef struct Part {
    const SinkContext *context;
    bool tombstones;
    SinkBatch *batch; /* a failure goes into its error */
    int waiting;      /* for so many records' reports */

    /* The rest is private. */
    int first; /* the message of the batch that the first report is for */
    Report *reports;
    int report_count;
    int next_report; /* once it has failed: the emitter has been given those before it */
    rd_kafka_resp_err_t failure; /* the first that is no record's fault */
} Part;

Producer *producer_start(const SinkContext *context, Error *error);

/* It makes no more reports, and sends nothing more. */
void producer_stop(Producer *producer);

bool producer_probe(Producer *producer, const SinkContext *context, Error *error);

/* A round: begin, hand over each part, and flush until the producer no longer waits. */
void producer_begin_round(Producer *producer);
bool producer_hand_over(Producer *producer, Part *part); /* false if the round has no room for it */
void producer_flush(Producer *producer);
bool producer_is_waiting(const Producer *producer);

/* When the round began, or last had a report. */
int64_t producer_heard_ms(const Producer *producer);

/* Whether it has ever been logged in to a broker. */
bool producer_has_connected(const Producer *producer);

/* Whether a request has left that may yet be stored, and that the producer can repeat. */
bool producer_is_in_doubt(const Producer *producer);

/* Gives the part's messages their outcomes. False if it has failed, or is still waiting. */
bool part_settle(Part *part);

/* Sets the batch's error. Until `until_ms` it may ask a broker what is wrong. */
void part_explain_failure(Part *part, Producer *producer, int64_t until_ms);

/* Call it with each new batch, once the part no longer waits. */
void part_resume(Part *part);

/* How many of the batch's first messages have their outcomes. */
int part_progress(const Part *part);

void part_clear(Part *part);

/*
 * Gathering commits into bursts.
 *
 * A WAL sender wakes for every commit on the server, and wakes its reader in turn. When commits
 * come fast that costs more than decoding them, so with the option `gather` it sleeps between
 * bursts.
 */
#pragma once

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

/* All zeros to begin with. */
typedef struct Gathering {
    bool is_busy;
    TimestampTz since; /* the last sleep, or else when counting began */
    int commits;       /* since then */
    bool sent_any;
    XLogRecPtr burst_end; /* how far the WAL was flushed after the last sleep */
} Gathering;

/* Call it after each transaction, once its frames have been sent, if it had any. */
void gathering_after_commit(Gathering *gathering, XLogRecPtr end_lsn, bool sent);

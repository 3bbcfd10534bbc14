/*
 * Giving way to a restore that waits for our locks.
 *
 * A restore with --clean, like DROP EXTENSION, locks every table in an order of its own. The server
 * ends a deadlock by failing whoever notices it, and that must never be the restore.
 */
#pragma once

#include "base/database.h"

/* Often enough to be ahead of the server, whose deadlock_timeout is a second. */
#define DEADLOCKS_EVERY_MS 250

/* Cancels the router's statements that are in a deadlock with another session. It locks no table.
 */
bool deadlocks_give_way(Db *db, Error *error);

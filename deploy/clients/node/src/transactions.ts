// Transactional handlers, each on a connection of its own.
import pg from "pg";

import { Connection } from "./connection.js";
import { isConflict, isOutage, LeaseLost, sqlstate } from "./errors.js";
import type { Job } from "./job.js";
import { POLL, type Lease } from "./leases.js";
import type { Settings } from "./options.js";
import { markedOrDone, Reject } from "./outcome.js";
import { query } from "./query.js";
import { backoffSeconds, now, sleep } from "./waiting.js";

/** A message under which so many connections broke may be what breaks them. */
const MOST_LOST_CONNECTIONS = 3;

const EXTEND = "extend_lease(id, '1 day')"; // only for its lock: the transaction ends the lease or is undone
const OUR_ROLE = "RESET SESSION AUTHORIZATION; RESET ROLE";

// It goes in one query with the transaction's end, so a pooler sends it to the same session. There our encoding is a SET too.
const FORGET = `${OUR_ROLE}; RESET ALL; SET client_encoding = 'UTF8'; CLOSE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES;
                SELECT pg_advisory_unlock_all()`;

class EndedItsTransaction extends Reject {}

export class Transactions {
  readonly #idle: Connection[] = [];

  /** `wake` is called when a lease may need extending. */
  constructor(private readonly settings: Settings, private readonly wake: () => void) {}

  /** Commits the work and the job's outcomes together. A conflict or an outage spends no attempt. */
  async run(job: Job, stream: string): Promise<void> {
    const leases = [...new Set(job.deliveries.map((delivery) => delivery.lease))];
    // Above READ COMMITTED, a lease that was extended after the snapshot cannot be acknowledged, so the next try locks it first.
    let lockFirst = false;
    for (let tries = 0, lostConnections = 0; ; tries++) {
      if (tries) await sleep(backoffSeconds(tries - 1, this.settings.leaseSeconds), job.signal);
      job.signal.throwIfAborted();
      const connection = leases.some((lease) => lease.inDoubt) ? undefined : await this.#begin(job);
      if (!connection) continue;
      const abort = (): void => connection.abort();
      job.signal.addEventListener("abort", abort);
      try {
        if (lockFirst) await query(connection.client, locking(leases, EXTEND));
        await this.#inside(connection, job);
        return await this.#end(connection, job, leases, stream);
      } catch (error) {
        const locked = leases.some((lease) => lease.locked);
        await query(connection.client, `ROLLBACK; ${FORGET}`).catch(() => connection.sever());
        if (sqlstate(error) === "25006") connection.sever();
        if (connection.broken) this.#distrustIdle(job);
        if (error instanceof EndedItsTransaction) throw error;
        // A lost connection may have committed. And an expired lease is refused also while the worker is extending it.
        const inDoubt = connection.broken ? ++lostConnections < MOST_LOST_CONNECTIONS : locked && error instanceof LeaseLost;
        for (const lease of leases) [lease.locked, lease.doubtedAt] = [false, inDoubt ? now() : -Infinity];
        if (!inDoubt && (connection.broken || !isConflict(error))) throw error;
        lockFirst ||= locked && isConflict(error);
        this.wake();
      } finally {
        job.signal.removeEventListener("abort", abort);
        if (!connection.broken) this.#idle.push(connection);
      }
    }
  }

  close(): void {
    for (const connection of this.#idle.splice(0)) connection.close();
  }

  /** They have most likely gone the way of the job's connection, and trying each would cost a pause. */
  #distrustIdle(job: Job): void {
    if (!job.interrupted) this.close();
  }

  /** Undefined if no transaction could be begun, which is never the message's fault. */
  async #begin(job: Job): Promise<Connection | undefined> {
    let connection = this.#idle.pop();
    try {
      const { client } = (connection ??= await Connection.open(this.settings, job.signal));
      await connection.during(job.signal, () => query(client, "BEGIN"));
      return connection;
    } catch (error) {
      connection?.sever();
      if (connection) this.#distrustIdle(job);
      if (!connection || !isOutage(error)) this.settings.logger.warn(`${(error as Error).message}; connecting again`);
      return undefined;
    }
  }

  /** Once the work has left its transaction, an ack could be for nothing, and another attempt could repeat it. */
  async #inside(connection: Connection, job: Job): Promise<void> {
    const { client, timesOutside } = connection;
    await job.run(this.settings, client).finally(() => {
      if (connection.timesOutside === timesOutside) return;
      const reason = "the handler ended its transaction; leave COMMIT and ROLLBACK to the worker";
      for (const message of job.messages) message.reject(reason);
      this.settings.logger.warn(`message ${job.messages.map((message) => message.id).join(", ")} is rejected: ${reason}`);
      throw new EndedItsTransaction(reason);
    });
    job.signal.throwIfAborted();
  }

  /** The leases end whole, so that one which is still there shows that nothing was committed. */
  async #end(connection: Connection, job: Job, leases: Lease[], stream: string): Promise<void> {
    const { group, leaseSeconds } = this.settings;
    const marked = job.deliveries.filter((delivery) => delivery.mark);
    if (marked.length === job.deliveries.length) throw new Reject("rolled back, since each message has its own outcome");
    // The handler's deferred triggers run under its role, and our calls under ours.
    const calls = locking(leases, marked.length ? EXTEND : "ack(id)");
    await query(connection.client, `SET CONSTRAINTS ALL IMMEDIATE; ${OUR_ROLE}; ${calls}`);
    if (marked.length) {
      const reports = leases.flatMap((lease) => lease.toReport(leaseSeconds, markedOrDone).reports);
      await query(connection.client, POLL, [stream, group, JSON.stringify(reports), 0, leaseSeconds, null]);
    }
    await query(connection.client, `COMMIT; ${FORGET}`);
    for (const lease of leases) lease.deliveries = [];
  }
}

/** A statement that makes the call for each lease's `id`. The worker's loop leaves them alone from now on. */
function locking(leases: Lease[], call: string): string {
  for (const lease of leases) lease.locked = true;
  return `SELECT walroute.${call} FROM unnest(${pg.escapeLiteral(`{${leases.map((lease) => lease.id)}}`)}::uuid[]) id`;
}

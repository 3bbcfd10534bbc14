// The worker's loop. Each step is one call of walroute.poll.
import { randomBytes } from "node:crypto";
import { hostname } from "node:os";

import { Connection, ReadOnlyServer } from "./connection.js";
import { describe, isConflict, isOutage, mayBeAnUpdate, sqlstate } from "./errors.js";
import { Job } from "./job.js";
import { answerIn, Lease, POLL, type Delivery, type Row } from "./leases.js";
import { declaresSet, join, listen } from "./membership.js";
import { MOST_MESSAGES, settingsOf, type Settings, type WorkerOptions } from "./options.js";
import { DONE, HANDED_BACK, outcomeOf } from "./outcome.js";
import { Transactions } from "./transactions.js";
import { backoffSeconds, Bell, now, sleep } from "./waiting.js";

const BEATS_PER_TTL = 6;
const REDECLARE_SECONDS = 2;

// After the grace period: how long interrupted handlers have to end, and then the server to answer.
const UNWIND_SECONDS = 1;
const FAREWELL_SECONDS = 4;

/** Works a consumer group until it is stopped. It runs once. */
export class Worker<Payload = unknown> {
  /** Those that run in this process. */
  static readonly #all = new Set<Worker>();
  /** The lease of a message that may be what kills the process. No worker takes or runs anything beside it. */
  static #alone: Lease | undefined;

  readonly #settings: Settings;
  readonly #transactions: Transactions;
  readonly #instance = `${hostname()}:${process.pid}:${randomBytes(3).toString("hex")}`;
  readonly #leases = new Set<Lease>();
  readonly #running = new Set<Job>();
  readonly #bell = new Bell();
  readonly #over = new AbortController();
  #stream: string;
  #link: Connection | undefined;
  #listeningOn: Connection | undefined;
  #place: "outside" | "waiting" | "joined" = "outside";
  /** The batch that is being filled. */
  #gathered: Delivery[] = [];
  /** Whether it has leases, or is asking for one. */
  #holding = false;
  #started = false;
  #stopping = false;
  #reachedServer = false;
  #receiveAt = 0;
  #beatAt = 0;

  constructor(options: WorkerOptions<Payload>) {
    this.#settings = settingsOf(options);
    this.#stream = this.#settings.stream;
    this.#transactions = new Transactions(this.#settings, this.#wake);
  }

  /** Resolves after `stop()` or a signal, once running handlers have finished. Rejects at a fault that will last. */
  async run(): Promise<void> {
    if (this.#started) throw new Error("this Worker has run already; make a new one");
    this.#started = true;
    const stop = (): void => this.stop();
    const signals = this.#settings.signals ? ["SIGTERM", "SIGINT"] : [];
    for (const signal of signals) process.on(signal, stop);
    Worker.#all.add(this as Worker);
    try {
      await this.#work();
    } catch (error) {
      this.#stopping = true;
      this.#interrupt(error);
      this.#abandon();
      if (this.#leases.size) await this.#step().catch(() => undefined);
      throw error;
    } finally {
      this.#leases.clear();
      this.#share();
      Worker.#all.delete(this as Worker);
      await this.#leave().catch(() => undefined); // an instance that is not released expires
      for (const signal of signals) process.off(signal, stop);
      this.#transactions.close();
      this.#link?.close();
      this.#over.abort();
    }
  }

  /** Takes no more messages. What has not finished within the grace period goes back, with no attempt spent. */
  stop(): void {
    if (this.#stopping) return;
    this.#stopping = true;
    this.#bell.ring();
    if (this.#started) void this.#keepDeadlines();
  }

  readonly #wake = (): void => {
    this.#receiveAt = 0;
    this.#bell.ring();
  };

  get #drained(): boolean {
    return this.#stopping && this.#running.size === 0 && this.#leases.size === 0;
  }

  /** A transaction locks the leases that it acknowledges, so a transactional handler shares none. */
  get #room(): number {
    const { concurrency, batch = 1, transactional } = this.#settings;
    if (this.#place !== "joined" || this.#stopping || Worker.#alone) return 0;
    const free = Math.min(concurrency - this.#running.size, transactional ? 1 : Infinity);
    return Math.min(free * batch - this.#gathered.length, MOST_MESSAGES);
  }

  get #batchAt(): number {
    const lease = this.#gathered[0]?.lease;
    if (!lease || (lease === Worker.#alone && [...Worker.#all].some((other) => other !== this && other.#holding))) return Infinity;
    return Worker.#alone ? 0 : lease.takenAt + this.#settings.batchWaitSeconds;
  }

  /** Tells the process's other workers what has changed for a message that must run alone. */
  #share(): void {
    const [alone, held] = [Worker.#alone, this.#holding];
    this.#holding = this.#leases.size > 0;
    if (!alone) return;
    if (![...Worker.#all].some((worker) => worker.#leases.has(alone))) Worker.#alone = undefined;
    if (!Worker.#alone || held !== this.#holding) for (const worker of Worker.#all) worker.#wake();
  }

  async #work(): Promise<void> {
    const { leaseSeconds, logger } = this.#settings;
    for (let failures = 0, blamedAnUpdate = false; !this.#over.signal.aborted && !this.#drained; ) {
      try {
        await this.#step().finally(() => this.#share());
        [failures, blamedAnUpdate] = [0, false];
        let dueAt = Math.min(this.#beatAt, this.#batchAt, this.#room > 0 ? this.#receiveAt : Infinity);
        for (const lease of this.#leases) dueAt = Math.min(dueAt, lease.extendAt(leaseSeconds));
        if (!this.#drained) await this.#bell.wait(dueAt - now());
      } catch (error) {
        const outage = !this.#link || isOutage(error);
        blamedAnUpdate = !outage && mayBeAnUpdate(error) && !blamedAnUpdate; // never twice
        if (this.#over.signal.aborted) break;
        if (outage && (this.#reachedServer ||= error instanceof ReadOnlyServer)) {
          logger.warn(`${(error as Error).message || String(error)}; connecting again`);
          this.#link?.sever();
          this.#link = undefined;
        } else if (!blamedAnUpdate && !isConflict(error) && sqlstate(error) !== "55P03") throw error;
        this.#receiveAt = 0;
        await sleep(backoffSeconds(failures++, leaseSeconds), this.#over.signal);
      }
    }
    if (this.#leases.size) logger.warn("the server did not answer; the last messages may be delivered again");
  }

  async #connect(): Promise<Connection> {
    if (this.#link?.broken) throw new Error("the connection was lost");
    if (this.#link) return this.#link;
    this.#link = await Connection.open(this.#settings, this.#over.signal);
    this.#link.client.on("notification", this.#wake).on("error", this.#wake);
    this.#reachedServer = true;
    return this.#link;
  }

  async #step(): Promise<void> {
    const settings = this.#settings;
    const link = await this.#connect();
    const beatSeconds = settings.instanceTtlSeconds / BEATS_PER_TTL;
    if (this.#place !== "joined" && now() >= this.#beatAt) {
      const joined = !this.#stopping && (await join(link, settings, this.#stream, this.#instance));
      if (!joined && !this.#stopping && this.#place === "outside") {
        settings.logger.warn(`waiting: a live instance of ${JSON.stringify(settings.group)} holds other bindings`);
      }
      this.#place = joined ? "joined" : "waiting";
      this.#beatAt = now() + Math.min(beatSeconds, REDECLARE_SECONDS);
    }
    if (this.#place === "joined" && this.#listeningOn !== link && !this.#stopping) {
      this.#stream = await listen(link, settings, this.#stream);
      [this.#listeningOn, this.#receiveAt] = [link, 0];
    }
    if (this.#stopping) for (const delivery of this.#gathered.splice(0)) delivery.outcome = HANDED_BACK;
    await this.#poll(link, beatSeconds);
    if (this.#stopping || this.#batchAt === Infinity) return;

    const size = settings.batch ?? 1;
    const full = this.#gathered.splice(0, this.#gathered.length - (this.#gathered.length % size));
    for (let from = 0; from < full.length; from += size) void this.#handle(new Job(full.slice(from, from + size)));
    if (now() >= this.#batchAt) void this.#handle(new Job(this.#gathered.splice(0)));
  }

  async #poll(link: Connection, beatSeconds: number): Promise<void> {
    const { group, leaseSeconds, pollSeconds, logger } = this.#settings;
    const pending = [...this.#leases].map((lease) => ({ lease, ...lease.toReport(leaseSeconds) }));
    const reports = pending.flatMap((each) => each.reports);
    const [sentAt, joined] = [now(), this.#place === "joined"];
    const wanted = sentAt >= this.#receiveAt ? this.#room : 0;
    if (!reports.length && !wanted && !(joined && sentAt >= this.#beatAt)) return;
    if (wanted) [this.#holding, this.#receiveAt] = [true, Infinity]; // a wake-up during the call sets it back
    const rows = await link.call<Row>(POLL, [this.#stream, group, JSON.stringify(reports), wanted, leaseSeconds, this.#instance]);
    const [leaseId, lost, busy, isInstance, wait, alone] = answerIn(rows);

    for (const { lease, made } of pending) {
      if (busy.includes(lease.id)) this.#bell.ring();
      else if (!lost.includes(lease.id)) made();
      else if (!lease.locked) logger.warn(lease.lose().message); // one that its transaction has locked may have been finished
      if (!lease.deliveries.length) this.#leases.delete(lease);
    }
    this.#gathered = this.#gathered.filter(({ lease }) => this.#leases.has(lease));
    if (leaseId) {
      const lease = new Lease(leaseId, rows, sentAt);
      this.#leases.add(lease);
      // A second one must not wait here, where the first may kill the process.
      if (alone && (Worker.#alone ??= lease) !== lease) for (const delivery of lease.deliveries) delivery.outcome = HANDED_BACK;
      else this.#gathered = this.#gathered.concat(lease.deliveries);
      if (alone) for (const worker of Worker.#all) worker.#wake();
    }
    const pause = Math.min(wait < 1 ? wait : Infinity, pollSeconds); // a whole second means that nothing is due
    if (wanted) this.#receiveAt = Math.min(this.#receiveAt, now() + pause);
    if (joined) this.#beatAt = sentAt + beatSeconds;
    if (joined && !isInstance && declaresSet(this.#settings)) {
      [this.#place, this.#beatAt, this.#listeningOn] = ["outside", 0, undefined];
    }
  }

  async #handle(job: Job): Promise<void> {
    const { transactional, logger, onError } = this.#settings;
    let thrown: Delivery["mark"];
    this.#running.add(job);
    try {
      await (transactional ? this.#transactions.run(job, this.#stream) : job.run(this.#settings));
    } catch (error) {
      thrown = { error };
    }
    this.#running.delete(job);
    job.deliveries.forEach((delivery, index) => {
      const [failure, message] = [delivery.mark ?? thrown, job.messages[index]];
      delivery.outcome = job.interrupted ? HANDED_BACK : failure ? outcomeOf(failure.error) : DONE;
      if (!delivery.lease.deliveries.length) this.#leases.delete(delivery.lease);
      if (!failure || delivery.outcome.action !== "nack") return;
      logger.warn(`message ${delivery.row[0]} failed: ${describe(failure.error)}`);
      (async () => message && onError?.(failure.error, message as never))()
        .catch((error) => logger.warn(`onError failed: ${describe(error)}`));
    });
    this.#wake();
  }

  #interrupt(reason: unknown): void {
    for (const job of this.#running) job.interrupt(reason);
  }

  /** Hands back the messages of handlers that have not ended, and waits for those no longer. */
  #abandon(): void {
    for (const { deliveries } of this.#running) for (const delivery of deliveries) delivery.outcome = HANDED_BACK;
    this.#running.clear();
  }

  async #keepDeadlines(): Promise<void> {
    const steps: [seconds: number, action: () => void][] = [
      [this.#settings.graceSeconds, () => this.#interrupt(new Error("the worker's grace period is over"))],
      [UNWIND_SECONDS, () => this.#abandon()],
      [FAREWELL_SECONDS, () => (this.#over.abort(), this.#link?.sever())],
    ];
    for (const [seconds, action] of steps) {
      await sleep(seconds, this.#over.signal);
      if (this.#over.signal.aborted) return;
      action();
      this.#bell.ring();
    }
  }

  async #leave(): Promise<void> {
    if (this.#place !== "joined" || !declaresSet(this.#settings)) return;
    if (this.#link?.broken) this.#link = undefined;
    const link = await this.#connect();
    await link.call("SELECT walroute.release_instance($1, $2, $3)", [this.#stream, this.#settings.group, this.#instance]);
  }
}

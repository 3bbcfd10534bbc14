// For an application's tests, which need no router.
import type { ClientBase } from "pg";

import { Job, type Handling } from "./job.js";
import { answerIn, Lease, POLL, type Delivery, type Row } from "./leases.js";
import type { Message } from "./message.js";
import type { Middleware } from "./options.js";
import { markedOrDone, Postpone, Reject } from "./outcome.js";
import { query } from "./query.js";

const LEASE_SECONDS = 3600;
const SET_BACK = `SELECT set_config('role', $1, true) UNION ALL
  SELECT set_config(name, $2::jsonb ->> name, true) FROM pg_settings WHERE source = 'session' AND setting <> $2::jsonb ->> name`;

/**
 * Routes what the client's transaction can see, and runs the handler on each message of the group, in that
 * transaction, until none is ready. Returns those messages. `Reject`, `Postpone` and a message's own methods act as
 * they do in a worker, though a postponed message is not handled again by this call. Any other error is thrown.
 */
export function drain<Payload = unknown>(
  client: ClientBase, stream: string, group: string, handler: (message: Message<Payload>, client: ClientBase) => unknown,
  options?: { batch?: undefined; middleware?: readonly Middleware<Message<Payload>>[] },
): Promise<Message<Payload>[]>;
export function drain<Payload = unknown>(
  client: ClientBase, stream: string, group: string, handler: (messages: Message<Payload>[], client: ClientBase) => unknown,
  options: { batch: number; middleware?: readonly Middleware<Message<Payload>[]>[] },
): Promise<Message<Payload>[]>;
export async function drain(
  client: ClientBase, stream: string, group: string, handler: Handling["handler"], options: Partial<Handling> = {},
): Promise<Message[]> {
  const poll = (reports: object[], most: number) =>
    query<Row>(client, POLL, [stream, group, JSON.stringify(reports), most, LEASE_SECONDS, null]);
  const [handled, postponed]: [Message[], object[]] = [[], []];
  for (;;) {
    await query(client, "SELECT walroute.route_now()");
    const rows = await poll([], options.batch ?? 1);
    const [leaseId] = answerIn(rows);
    if (!leaseId) return poll(postponed, 0).then(() => handled);
    const lease = new Lease(leaseId, rows, Infinity);
    const job = new Job(lease.deliveries);
    await handle(client, job, { ...options, stream, group, handler });
    const waits = (delivery: Delivery): boolean => delivery.mark?.error instanceof Postpone;
    await poll(lease.toReport(LEASE_SECONDS, (delivery) => (waits(delivery) ? undefined : markedOrDone(delivery))).reports, 0);
    postponed.push(...lease.toReport(LEASE_SECONDS, (delivery) => (waits(delivery) ? markedOrDone(delivery) : undefined)).reports);
    handled.push(...job.messages);
  }
}

/** What the handler has SET, a role included, is set back for the next. */
async function handle(client: ClientBase, job: Job, handling: Handling): Promise<void> {
  const before = (await query(client, "SELECT current_setting('role'), jsonb_object_agg(name, setting) FROM pg_settings")).flat();
  await query(client, "SAVEPOINT walroute_handler");
  let kept = false;
  try {
    await job.run(handling, client);
    kept = job.deliveries.some((delivery) => !delivery.mark) && Boolean(await query(client, SET_BACK, before));
  } catch (error) {
    if (!(error instanceof Reject || error instanceof Postpone)) throw error;
    for (const delivery of job.deliveries) delivery.mark ??= { error };
  } finally {
    await query(client, `${kept ? "" : "ROLLBACK TO walroute_handler; "}RELEASE walroute_handler`);
  }
}

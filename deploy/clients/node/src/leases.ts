// The leases that a worker holds, and the one call that reports on them, extends them and takes another.
import { LeaseLost } from "./errors.js";
import type { Job } from "./job.js";
import { DONE, type Outcome } from "./outcome.js";
import { now } from "./waiting.js";

const EXTENSIONS_PER_LEASE = 3;

export const POLL = `
  SELECT message_id, CASE WHEN jsonb_typeof(payload) = 'string' THEN payload #>> '{}' END,
         CASE WHEN jsonb_typeof(payload) <> 'string' THEN payload END, routing_key, message_key, headers, schema_version,
         date_part('epoch', produced_at), attempt,
         CASE WHEN ordinality = 1 THEN json_build_array(lease_id, lost, busy, is_instance, wait_seconds, alone) END
  FROM walroute.poll($1, $2, $3, $4, make_interval(secs => $5), $6) WITH ORDINALITY`;

export type Row = [
  id: string, text: string | null, json: string | null, routingKey: string | null, messageKey: string | null,
  headers: string | null, schemaVersion: string, producedAt: string, attempt: string, answer: string | null,
];
type Answer = [leaseId: string | null, lost: string[], busy: string[], isInstance: boolean, wait: number, alone: boolean];

/** What is the same for all rows comes only in the first. */
export const answerIn = (rows: Row[]): Answer => JSON.parse(rows[0]?.[9] as string);

export interface Delivery {
  readonly row: Row;
  readonly lease: Lease;
  job?: Job;
  /** What the handler said of this message alone. */
  mark?: { error: unknown };
  /** Set once there is something to report. */
  outcome?: Outcome;
}

export class Lease {
  /** Those whose outcome the server does not have yet. */
  deliveries: Delivery[];
  /** When the call was sent that last showed the lease to hold. */
  extendedAt: number;
  /** When its transaction ceased to know whether it holds. An extension will tell. */
  doubtedAt = -Infinity;
  /** Its own transaction has it locked, which keeps it as well as extending does. */
  locked = false;

  constructor(readonly id: string, rows: Row[], readonly takenAt: number) {
    this.deliveries = rows.map((row) => ({ row, lease: this }));
    this.extendedAt = takenAt;
  }

  get inDoubt(): boolean {
    return this.doubtedAt >= this.extendedAt;
  }

  extendAt(leaseSeconds: number): number {
    return this.locked ? Infinity : this.inDoubt ? 0 : this.extendedAt + leaseSeconds / EXTENSIONS_PER_LEASE;
  }

  /** Its part of a call: the reports, and what to do once they have been made. */
  toReport(leaseSeconds: number, outcomeOf = (delivery: Delivery) => delivery.outcome): { reports: object[]; made(): void } {
    const [sentAt, lease_id] = [now(), this.id];
    const [reports, done, rest]: [object[], string[], Delivery[]] = [[], [], []];
    for (const delivery of this.deliveries) {
      const outcome = outcomeOf(delivery);
      if (!outcome) rest.push(delivery);
      else if (outcome === DONE) done.push(delivery.row[0]);
      else reports.push({ ...outcome, lease_id, message_ids: `[${delivery.row[0]}]` });
    }
    // Without ids it means the rest, which costs the server least. Ids go as text, since a number would round them.
    if (done.length) reports.push({ ...DONE, lease_id, message_ids: rest.length ? `[${done}]` : undefined });
    const extend = rest.length > 0 && sentAt >= this.extendAt(leaseSeconds);
    if (extend) reports.push({ action: "extend", lease_id });
    const made = (): void => {
      if (this.deliveries.length) this.deliveries = rest; // or its transaction has ended it meanwhile
      if (extend) this.extendedAt = sentAt;
    };
    return { reports, made };
  }

  /** Interrupts its handlers, and returns why. */
  lose(): LeaseLost {
    const error = new LeaseLost({ code: "WR008", message: `lease ${this.id} is finished, or expired and was handed out again` });
    for (const { job, outcome } of this.deliveries.splice(0)) if (!outcome) job?.interrupt(error);
    return error;
  }
}

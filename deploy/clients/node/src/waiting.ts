// The worker's clock, and its ways of waiting.

import { setTimeout } from "node:timers/promises";

const FIRST_PAUSE_SECONDS = 0.02;
const LONGEST_PAUSE_SECONDS = 5;
const PAUSES_PER_LEASE = 6;

/** In seconds, on a clock that nobody can set. */
export function now(): number {
  return performance.now() / 1000;
}

/** Ends early, and without an error, at the signal. */
export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(Math.max(seconds, 0) * 1000, undefined, { signal }).catch(() => undefined);
}

/** The pause after so many failures. A server that is back must be found again while the lease still holds. */
export function backoffSeconds(failures: number, leaseSeconds: number): number {
  const longest = Math.min(FIRST_PAUSE_SECONDS * 2 ** failures, leaseSeconds / PAUSES_PER_LEASE, LONGEST_PAUSE_SECONDS);
  return (longest * (1 + Math.random())) / 2;
}

/** Wakes one waiter. Rings that nobody has heard yet count as one. */
export class Bell {
  #rung = false;
  #answer: (() => void) | undefined;

  ring(): void {
    this.#rung = true;
    this.#answer?.();
  }

  /** It returns in a later turn of the event loop, so what happened in one turn is seen together. */
  async wait(seconds: number): Promise<void> {
    if (!this.#rung && seconds > 0) {
      await new Promise<void>((resolve) => {
        const timer = globalThis.setTimeout(() => this.ring(), Math.ceil(seconds * 1000));
        this.#answer = () => {
          clearTimeout(timer);
          this.#answer = undefined;
          resolve();
        };
      });
    }
    await new Promise(setImmediate);
    this.#rung = false;
  }
}

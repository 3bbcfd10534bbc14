// What the package exports.

export {
  DestroyDisabled, GroupNotFound, InvalidArgument, LeaseLost, LimitExceeded, ObjectInUse, ReservedName, SchemaMismatch,
  SettingFixed, StreamExists, StreamNotEmpty, StreamNotFound, WalrouteError,
} from "./errors.js";
export { RawJson } from "./json.js";
export type { Message } from "./message.js";
export type { Handler, Logger, Middleware, TransactionalHandler, WorkerOptions } from "./options.js";
export { Postpone, Reject } from "./outcome.js";
export { produce, produceBatch, type BatchOptions, type ProduceOptions } from "./produce.js";
export type { Queryable } from "./query.js";
export { Worker } from "./worker.js";

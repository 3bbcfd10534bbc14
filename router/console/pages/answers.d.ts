// What the queries in ../queries answer. Ids, and sums that can pass 2^53, are text. Times are ISO 8601.

interface Rows<Row> {
  rows: Row[];
}

interface Paged<Row> extends Rows<Row> {
  total: number;
  /** The counting stopped at `total`. */
  more?: boolean;
}

interface Session {
  login: string;
  database: string;
  is_current: boolean;
  read_only: boolean;
  read_limit_ms: number;
  everywhere: string[];
  by_grant: string[];
}

interface Grant {
  privilege: string;
  stream: string;
  consumer_group: string | null;
}

interface RouterStatus {
  state: string;
  unseen_seconds: number | null;
  lag_bytes: number | null;
  retained_wal_bytes: number | null;
  source: string | null;
}

interface Unrouted {
  messages: number | null;
  most_in_a_stream: number;
  router: string;
}

interface Alert {
  alert: string;
  severity: string;
  stream: string | null;
  consumer_group: string | null;
  message: string;
  hint: string;
}

interface AlertKind {
  alert: string;
  severity: string;
  size: number;
  since: string | null;
  first: Alert[];
}

interface ErrorKind {
  kind: string;
  example: string;
  texts: number;
  messages: number;
}

interface GroupStatus {
  problem: string | null;
  stream: string;
  consumer_group: string;
  ready: number;
  leased: number;
  retrying: number;
  delayed: number;
  dead: number;
  lost: number;
  instances: number;
  history_left: number | null;
  paused: boolean;
  waited_seconds: number | null;
}

interface Groups extends Paged<GroupStatus> {
  sums: { groups: number; backlog: number; delayed: number; dead: number };
}

/** Here and in ChartAction, times are seconds since 1970. */
interface ChartStep {
  since: number;
  until: number;
  sampled: boolean;
  routed: number;
  acknowledged: number;
  failed: number;
  ready: number | null;
  dead: number | null;
}

interface ChartAction {
  step: string;
  action: string;
  role: string;
  at: number;
  times: number;
}

interface Charted {
  now: number;
  steps: ChartStep[];
  actions: ChartAction[];
}

interface StreamFigures {
  name: string;
  last_message_id: string | null;
  oldest_message_at: string | null;
  partitions: number | null;
  total_bytes: number | null;
  unrouted: number | null;
  groups: number;
  backlog: number;
  dead: number;
}

interface StreamSettings {
  name: string;
  created_at: string;
  settings: [string, string | null][];
  schemas: { schema_version: number; registered_as: string; mode: string }[];
}

interface MessageLine {
  id: string;
  routing_key: string | null;
  message_key: string | null;
  produced_at: string;
  preview: string;
}

interface Message {
  routing_key: string | null;
  message_key: string | null;
  schema_version: number;
  compaction_rank: string | null;
  produced_at: string;
  deliver_at: string | null;
  headers: string | null;
  payload: string;
  payload_bytes: number;
}

interface Attempt {
  attempt: number;
  status: string;
  error: string | null;
  logged_at: string;
}

interface Fate {
  consumer_group: string;
  outcome: string;
  detail: string;
  attempts: Attempt[];
}

interface Patterns {
  patterns: string[];
  pattern_count: number;
  filter: string | null;
  schema_version: number | null;
}

interface DeclaredSet extends Patterns {
  status: string;
  syntax: string | null;
  instances: string[];
  instance_count: number;
}

interface GroupSettings {
  kind: string;
  start: string;
  ordering: string;
  max_attempts: number;
  retry_base_delay: string;
  retry_max_delay: string;
  dead_letter_blocks_key: boolean;
  catch_up: boolean;
  paused: boolean;
  created_at: string;
  sets: DeclaredSet[];
}

interface Tenant {
  tenant: string | null;
  ready: number;
  leased: number;
  waited_seconds: number | null;
}

interface Flow {
  tenant_segment: number | null;
  priorities: string[];
  max_in_flight: number | null;
  max_in_flight_per_tenant: number | null;
  rate: number | null;
  rate_per_tenant: number | null;
  rate_period: string;
  runnable: number;
  tenant_count: number;
  tenants: Tenant[];
}

interface Lease {
  lease_id: string;
  instance: string | null;
  messages: number;
  taken_at: string;
  expires_at: string;
}

interface AuditEntry {
  logged_at: string;
  role: string;
  login: string;
  action: string;
  stream: string;
  consumer_group: string | null;
  schedule: string | null;
  messages: number | null;
}

interface Schedule {
  schedule: string;
  stream: string;
  cron: string;
  timezone: string;
  missed: string;
  paused: boolean;
  state: string;
  last_at: string | null;
  next_at: string | null;
  last_error: string | null;
}

interface Capture {
  source: string;
  columns: string[] | null;
  skip_unchanged: boolean;
  backfilling: boolean;
  backfilled: number;
  problem: string | null;
}

interface TopologyGroup {
  stream: string;
  consumer_group: string;
  kind: string;
  backlog: number;
  retrying: number;
  dead: number;
  paused: boolean;
  problem: string | null;
}

interface TopologyStream {
  name: string;
  is_match: boolean;
  unrouted: number | null;
  group_count: number;
  groups: TopologyGroup[];
}

interface Task {
  kind: string;
  name: string;
  consumer_group: string;
  sources: { stream: string; backlog: number; dead: number; problem: string | null }[];
  problem: string | null;
  to_stream: string | null;
  error_stream: string | null;
  condition: string | null;
  destination: string | null;
  state: string;
  backlog: number | null;
  dead: number | null;
  last_error: string | null;
}

interface Endpoint {
  endpoint: string;
  stream: string;
  connection: string;
  url: string | null;
  state: string;
  backlog: number;
  dead: number;
  last_error: string | null;
  last_success_at: string | null;
}

interface Other extends Patterns {
  consumer_group: string;
  key_fits: boolean;
}

interface Reads {
  session: Session;
  grants: Rows<Grant>;
  router: RouterStatus;
  unrouted: Unrouted;
  alerts: Paged<AlertKind>;
  groups: Groups;
  samples: Omit<Charted, "actions">;
  chart_actions: Rows<ChartAction>;
  streams: Paged<{ name: string; retention_ttl: string | null }>;
  stream_figures: Rows<StreamFigures>;
  stream: StreamSettings | null;
  messages: Rows<MessageLine> & { next: string | null };
  kept: { ids: string[] };
  message: Message | null;
  dead_message: Message | null;
  fates: Paged<Fate>;
  redeliverable: { groups: string[] };
  group: GroupSettings | null;
  leases: Paged<Lease>;
  lease: Paged<string> & { lease: Lease };
  cancelled: { message_key: string | null } | null;
  errors: Paged<ErrorKind> & { ungathered: number };
  dead: Paged<{ id: string; attempt: number; error: string }> & { kind: string };
  flow: Flow | null;
  audit: Paged<AuditEntry>;
  captures: Rows<Capture>;
  schedules: Paged<Schedule> & { has_any: boolean };
  topology: Paged<TopologyStream>;
  tasks: Rows<Task>;
  endpoints: Paged<Endpoint>;
  takers: Paged<{ consumer_group: string; patterns: string[] | null; untested: string | null }> & { unsure: number };
  others: Paged<Other>;
}

interface Touched {
  messages: number;
  /** Which they are, for the action that follows. */
  counted?: string;
}

interface Acts {
  pause: { changed: boolean };
  resume: { changed: boolean };
  enable_endpoint: { changed: boolean };
  pause_schedule: { changed: boolean };
  resume_schedule: { changed: boolean };
  run_schedule: Touched;
  skip: Touched & { until: string };
  revoke_lease: Touched;
  redrive: Touched;
  discard: Touched;
  redeliver: Touched;
  cancel: Touched;
  erase: Touched;
  cancel_key: Touched;
  erase_key: Touched;
  count_dead: Touched;
}

// The pages' own.

type Child = Node | string | null | undefined | false | Child[];

type Query = Record<string, string | number | null | undefined>;

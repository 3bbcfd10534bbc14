// The worker's loop. Each step is one call of walroute.poll.

package walroute

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// After the grace period: how long interrupted handlers have to end, and then the server to answer.
	unwindTime   = time.Second
	farewellTime = 4 * time.Second

	// Handlers that end this close together share a step, and mostly one report.
	lingerTime = time.Millisecond
)

var (
	never         = time.Now().Add(200 * 365 * 24 * time.Hour)
	errGraceIsUp  = errors.New("walroute: the worker's grace period is over")
	exited        = &outcome{Action: "nack", Text: "the handler called runtime.Goexit", kind: "runtime.Goexit"}
	errLeaseTaken = fmt.Errorf("walroute: the lease is lost: %w", ErrLeaseLost)
)

type caller func(ctx context.Context, tx pgx.Tx, deliveries []*delivery) *outcome

type worker struct {
	*settings
	call         caller
	instance     string
	pool         *pgxpool.Pool
	afterConnect func(context.Context, *pgx.Conn) error // the application's

	// These end in this order: taking messages, running handlers, waiting for them, and waiting for the server.
	taking, handling, unwinding, life context.Context

	events chan *job // a job that has ended, or nil for a wake-up

	// The rest is the loop's alone.
	link                       *pgx.Conn
	streamRef                  string // "#id" once that is known, which outlives a rename
	reachedServer, justEnded   bool
	joined, waiting, listening bool
	receiveAt, beatAt          time.Time
	leases                     map[*lease]bool
	running                    map[*job]bool
	gathered                   []*delivery // the batch that is being filled
	alone                      *lease      // for which it has claimed the process
}

func work(ctx context.Context, theirs *pgxpool.Pool, s *settings, call caller) (err error) {
	host, _ := os.Hostname()
	config := theirs.Config()
	w := &worker{
		settings: s, call: call, streamRef: s.stream, afterConnect: config.AfterConnect,
		instance: fmt.Sprintf("%s:%d:%06x", host, os.Getpid(), rand.N(1<<24)),
		events:   make(chan *job, s.Concurrency), leases: map[*lease]bool{}, running: map[*job]bool{},
	}
	if w.pool, err = ownPool(config, s, w.wake); err != nil {
		return err
	}
	var stop, interrupt, abandon, end context.CancelCauseFunc
	w.taking, stop = context.WithCancelCause(ctx)
	w.handling, interrupt = outlive(w.taking, s.Grace, w.wake)
	w.unwinding, abandon = outlive(w.handling, unwindTime, w.wake)
	w.life, end = outlive(w.unwinding, farewellTime, w.wake)

	if err = w.loop(); err != nil {
		stop(err)
		interrupt(err)
		abandon(err)
		if w.abandon(); len(w.leases) > 0 {
			_ = w.step()
		}
	}
	process.leave(w)
	w.leave()
	w.disconnect()
	closed := make(chan struct{})
	go func() { w.pool.Close(); close(closed) }() // which waits for handlers that never end
	select {
	case <-closed:
	case <-time.After(unwindTime):
	}
	end(nil)
	abandon(nil)
	interrupt(nil)
	stop(nil)
	return err
}

// outlive returns a context that ends so long after its parent. It calls wake when the parent ends.
func outlive(parent context.Context, by time.Duration, wake func()) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	context.AfterFunc(parent, func() {
		wake()
		sleep(ctx, by)
		cancel(errGraceIsUp)
	})
	return ctx, cancel
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

// backoff is the pause after so many failures. A server that is back must be found again while the lease still holds.
func (s *settings) backoff(failures int) time.Duration {
	longest := min(20*time.Millisecond<<min(failures, 10), s.Lease/6, 5*time.Second)
	return longest/2 + rand.N(longest/2)
}

func (s *settings) warn(format string, args ...any) {
	s.Logger.Warn("walroute: " + fmt.Sprintf(format, args...))
}

func (w *worker) wake() {
	select {
	case w.events <- nil:
	default: // any event wakes it
	}
}

func (w *worker) stopping() bool { return w.taking.Err() != nil }
func (w *worker) drained() bool  { return w.stopping() && len(w.running) == 0 && len(w.leases) == 0 }

func (w *worker) loop() error {
	failures, blamedAnUpdate := 0, false
	for w.life.Err() == nil && !w.drained() {
		err := w.step()
		if err == nil {
			failures, blamedAnUpdate = 0, false
			err = w.wait()
		}
		if err == nil || w.life.Err() != nil || w.drained() {
			continue
		}
		outage := w.link == nil || w.link.IsClosed() || isOutage(err)
		// A call that overlaps an update of walroute can meet objects that have changed. It has then changed nothing.
		blamedAnUpdate = !outage && !blamedAnUpdate && hasState(err, "42", "0A", "XX000")
		if outage && w.reachedServer {
			w.warn("%v; connecting again", err)
			w.disconnect()
		} else if outage || !blamedAnUpdate && !isConflict(err) && !hasState(err, "55P03") {
			return err
		}
		pause := w.taking
		if w.stopping() {
			pause = w.life
		}
		sleep(pause, w.backoff(failures))
		failures++
		w.receiveAt = time.Time{}
	}
	if len(w.leases) > 0 {
		w.warn("the server did not answer; the last messages may be delivered again")
	}
	return nil
}

// room is how many messages it could start. A transaction locks the leases that it acknowledges, so it shares none.
func (w *worker) room() int {
	if claimed, _ := process.state(w); claimed || !w.joined || w.stopping() {
		return 0
	}
	free := w.Concurrency - len(w.running)
	if w.transactional {
		free = min(free, 1)
	}
	return int(min(int64(free)*int64(w.BatchSize)-int64(len(w.gathered)), mostMessages))
}

func (w *worker) batchAt() time.Time {
	switch claimed, mustWait := process.state(w); {
	case len(w.gathered) == 0:
		return never
	case w.stopping():
		return time.Time{}
	case mustWait:
		return never
	case len(w.gathered) >= w.BatchSize || claimed:
		return time.Time{}
	}
	return w.gathered[0].lease.takenAt.Add(w.BatchWait)
}

// wait returns at an event, or when something is due. It reads the connection meanwhile, for notifications and its end.
func (w *worker) wait() (err error) {
	due := []time.Time{w.beatAt, w.batchAt()}
	if w.room() > 0 {
		due = append(due, w.receiveAt)
	}
	for l := range w.leases {
		due = append(due, l.extendAt(w.Lease))
	}
	if w.drained() {
		return nil
	}
	ctx, cancel := context.WithDeadline(w.life, slices.MinFunc(due, time.Time.Compare))
	defer cancel()
	if len(w.events) == 0 && ctx.Err() == nil {
		heard := make(chan error)
		go func() {
			err := w.link.PgConn().WaitForNotification(ctx)
			cancel()
			heard <- err
		}()
		select {
		case j := <-w.events:
			w.finish(j)
		case <-ctx.Done():
		}
		cancel()
		if err = <-heard; w.link.IsClosed() {
			return err
		}
	}
	w.collect(lingerTime)
	return nil
}

// collect takes the events that there are. If a handler has ended and others run, it gives those a moment more.
func (w *worker) collect(linger time.Duration) {
	for range len(w.events) {
		w.finish(<-w.events)
	}
	if !w.justEnded {
		return
	}
	for timeout := time.After(linger); len(w.running) > 0; {
		select {
		case j := <-w.events:
			w.finish(j)
		case <-timeout:
			return
		}
	}
}

func (w *worker) step() error {
	defer process.update(w)
	w.collect(0)
	w.justEnded = false
	if w.unwinding.Err() != nil {
		w.abandon()
	}
	if w.stopping() {
		handBack(w.gathered)
		w.gathered = nil
	}
	if err := w.connect(); err != nil {
		return err
	}
	if err := w.takePlace(); err != nil {
		return err
	}
	if err := w.exchange(); err != nil {
		return err
	}
	for !w.stopping() && !time.Now().Before(w.batchAt()) {
		size := min(w.BatchSize, len(w.gathered))
		w.start(w.gathered[:size])
		w.gathered = w.gathered[size:]
	}
	return nil
}

// exchange reports outcomes, extends leases, renews the instance and takes messages, if any of those is due.
func (w *worker) exchange() error {
	sentAt, wanted := time.Now(), 0
	var reports []report
	made := make(map[*lease]func(), len(w.leases))
	for l := range w.leases {
		var rest []*delivery
		reports, rest = reportOn(reports, l.deliveries, func(d *delivery) *outcome { return d.outcome })
		doubts := l.doubts.Load()
		extend := rest != nil && !sentAt.Before(l.extendAt(w.Lease))
		if extend {
			reports = append(reports, report{outcome: outcome{Action: "extend"}, Lease: l.id})
		}
		made[l] = func() {
			if l.deliveries = rest; rest == nil {
				delete(w.leases, l)
			} else if extend {
				l.extendedAt = sentAt
				l.cleared.Store(doubts)
			}
		}
	}
	if room := w.room(); room > 0 && !sentAt.Before(w.receiveAt) && process.mayTake(w) {
		wanted = room
	}
	if reports == nil && wanted == 0 && (!w.joined || sentAt.Before(w.beatAt)) {
		return nil
	}
	rows, err := w.poll(w.life, w.ask, w.streamRef, reports, wanted, w.instance)
	if err != nil {
		return err
	}

	answer := rows[0]
	for l, apply := range made {
		switch {
		case bytes.Contains(answer[colBusy], []byte(l.id)):
			w.wake()
		case !bytes.Contains(answer[colLost], []byte(l.id)):
			apply()
		case !l.locked.Load(): // or its transaction may have finished it
			w.lose(l)
		}
	}
	if answer[colLease] != nil {
		l := newLease(rows, sentAt)
		switch w.leases[l] = true; {
		case !answer.is(colAlone):
			w.gathered = slices.Concat(w.gathered, l.deliveries)
		case process.claim(w):
			w.alone, w.gathered = l, slices.Concat(w.gathered, l.deliveries)
		default: // it must not wait here, where the other may kill the process
			handBack(l.deliveries)
			w.wake()
		}
	}
	if wanted > 0 {
		w.receiveAt = time.Now().Add(w.Poll)
		if seconds, _ := strconv.ParseFloat(string(answer[colWaitSeconds]), 64); seconds < 1 { // 1 means that nothing is due
			w.receiveAt = time.Now().Add(min(w.Poll, time.Duration(seconds*float64(time.Second))))
		}
	}
	if w.joined {
		w.beatAt = sentAt.Add(w.InstanceTTL / beatsPerTTL)
		if w.declaresSet() && !answer.is(colIsInstance) {
			w.joined, w.beatAt = false, time.Time{}
		}
	}
	return nil
}

func (w *worker) lose(l *lease) {
	w.warn("lease %s is finished, or expired and was handed out again", l.id)
	delete(w.leases, l)
	w.gathered = slices.DeleteFunc(w.gathered, func(d *delivery) bool { return d.lease == l })
	for _, d := range l.deliveries {
		if d.job != nil {
			d.job.interrupt(errLeaseTaken)
		}
	}
}

func (w *worker) start(deliveries []*delivery) {
	ctx, interrupt := context.WithCancelCause(w.handling)
	j, stream := &job{deliveries: deliveries, interrupt: interrupt, result: exited}, w.streamRef
	for _, d := range deliveries {
		d.job = j
	}
	w.running[j] = true
	go func() {
		defer func() {
			if ctx.Err() != nil {
				j.result = nil
			}
			interrupt(nil)
			select {
			case w.events <- j:
			case <-w.life.Done():
			}
		}()
		if w.transactional {
			j.result = w.transact(ctx, j, stream)
		} else {
			j.result = w.call(ctx, nil, deliveries)
		}
	}()
}

// finish takes an event.
func (w *worker) finish(j *job) {
	w.receiveAt = time.Time{}
	if !w.running[j] {
		return
	}
	delete(w.running, j)
	w.justEnded = true
	for _, d := range j.deliveries {
		if d.outcome = handedBack; j.result != nil {
			d.outcome = cmp.Or(d.mark, j.result)
		}
		if d.lease.locked.Store(false); j.committed {
			delete(w.leases, d.lease)
		}
		if d.outcome.Action == "nack" {
			w.warn("message %s failed: %s", d.row[colID], d.outcome.kind)
		}
	}
}

// abandon hands back the messages of handlers that have not ended, and waits for those no longer.
func (w *worker) abandon() {
	for j := range w.running {
		handBack(j.deliveries)
	}
	clear(w.running)
}

func handBack(deliveries []*delivery) {
	for _, d := range deliveries {
		d.outcome = handedBack
	}
}
